import pytest
import torch

from litebd.suspect.classifier import load_classifier
from litebd.suspect.sources import stage
from litebd.suspect.staged import Source
from litebd.suspect.trial import try_out
from tests.support import PLAIN


@pytest.fixture
def load(tmp_path_factory):
    """The classifier as a server would load it, its preprocessing, and its labels."""

    def run(path, architecture=None, trusted=False, flags=PLAIN):
        folder, cpu = tmp_path_factory.mktemp("staged"), torch.device("cpu")
        staged = stage(Source(str(path), architecture, trusted, flags.get("size")), folder)
        spec = try_out(staged, flags, folder, cpu).spec
        return load_classifier(spec, folder, cpu), spec.preprocessing, staged.labels

    return run
