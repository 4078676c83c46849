"""What release 0.2.1 stored, in `format-2`: a calibrated demo's configuration, and the answers that it gave."""

import json
import zipfile
from pathlib import Path

import pytest
import torch
import yaml

from litebd.archive.opening import open_archive
from tests.support import sample_pixels, scenes

STORED = Path(__file__).with_name("format-2")
CONFIG = (STORED / "model-config.yaml").read_bytes()


@pytest.fixture
def released(demo_archive, tmp_path):
    with zipfile.ZipFile(demo_archive) as current, zipfile.ZipFile(tmp_path / "demo.mar", "w") as old:
        old.writestr("model-config.yaml", CONFIG)
        for name in yaml.safe_load(CONFIG)["litebd"]["checksums"]:
            old.writestr(name, current.read(name))
    return tmp_path / "demo.mar"


def test_its_archive_opens_with_its_calibration_and_its_answers(released):
    contents, expected = open_archive(released), json.loads((STORED / "answers.json").read_bytes())
    assert (contents.manifest.version, contents.defense.calibration.images) == ("1.0", 20)
    answers = contents.defense(torch.cat([sample_pixels(), scenes(6, 1, (28, 28), seed=1)]))
    assert (answers.labels.tolist(), answers.queries.tolist()) == (expected["labels"], expected["queries"])
    assert answers.evidence.tolist() == pytest.approx(expected["evidence"], abs=0.05)
