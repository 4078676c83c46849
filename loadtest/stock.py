"""The peer: an archive's network under TorchServe's own `image_classifier` handler, in eager mode."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from litebd.archive.manifest import CLASSIFIER_FOLDER
from litebd.archive.opening import unpack
from litebd.archive.reading import read_manifest
from litebd.suspect.classifier import Classifier, Forward, load_network

_MODEL = """
from pathlib import Path

import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.network = torch.load(Path(__file__).with_name("network.pt"), weights_only=False)

    def forward(self, inputs):
        outputs = self.network(inputs)
        return getattr(outputs, "logits", outputs)
"""


def plain_network(archive: Path, device: torch.device) -> Forward:
    """With none of our rewrites."""
    manifest = read_manifest(archive)
    with tempfile.TemporaryDirectory() as temporary:
        unpack(archive, manifest, Path(temporary), trusted=False)
        return load_network(manifest.classifier.network, Path(temporary) / CLASSIFIER_FOLDER, device)


def plain_classifier(archive: Path, device: torch.device) -> Classifier:
    spec = read_manifest(archive).classifier
    return Classifier(plain_network(archive, device), spec.preprocessing, device, spec.network)


def build_stock(source: Path, archive: Path) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        torch.save(plain_network(source, torch.device("cpu")), Path(temporary) / "network.pt")
        (Path(temporary) / "model.py").write_text(_MODEL)
        command = [
            *(
                sys.executable,
                "-Wignore",
                "-m",
                "model_archiver.model_packaging",
                "--model-name",
                archive.stem,
                "--version",
                "1.0",
            ),
            *("--handler", "image_classifier", "--model-file", "model.py", "--extra-files", "network.pt"),
            *("--export-path", str(archive.parent.resolve()), "--archive-format", "zip-store"),
        ]
        (Path(temporary) / "tmp").mkdir()  # the archiver deletes $TMPDIR/NAME
        subprocess.run(command, cwd=temporary, env=os.environ | {"TMPDIR": f"{temporary}/tmp"}, check=True)
