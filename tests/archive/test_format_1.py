"""What release 0.1.0 stored, in `format-1`: a calibrated demo's configuration, and the answers that it gave."""

import json
import zipfile
from pathlib import Path

import pytest
import torch
import yaml

from litebd import Defense
from litebd.archive.manifest import Manifest
from litebd.archive.opening import open_archive
from litebd.errors import LiteBDError
from tests.support import demo_network, sample_pixels, scenes

STORED = Path(__file__).with_name("format-1")
CONFIG = (STORED / "model-config.yaml").read_bytes()


def assert_answers_as_released(defense):
    expected = json.loads((STORED / "answers.json").read_bytes())
    answers = defense(torch.cat([sample_pixels(), scenes(6, 1, (28, 28), seed=1)]))
    assert (answers.labels.tolist(), answers.queries.tolist()) == (expected["labels"], expected["queries"])
    assert answers.evidence.tolist() == pytest.approx(expected["evidence"], abs=0.05)


def test_its_archive_opens_with_its_calibration_and_its_answers(demo_archive, tmp_path):
    with zipfile.ZipFile(demo_archive) as current, zipfile.ZipFile(tmp_path / "demo.mar", "w") as old:
        old.writestr("model-config.yaml", CONFIG)
        for name in yaml.safe_load(CONFIG)["litebd"]["checksums"]:
            old.writestr(name, current.read(name))
    predictor = open_archive(tmp_path / "demo.mar")
    assert predictor.defense.calibration.images == 20
    assert_answers_as_released(predictor.defense)


def test_its_calibration_selects_its_rule():
    calibration = Manifest.from_yaml(CONFIG).calibration
    defense = Defense(demo_network(), calibration=calibration, seed="demo", detector="none", witness="none")
    assert_answers_as_released(defense)
    with pytest.raises(LiteBDError, match="at least"):
        defense.calibrate(sample_pixels())
    assert defense.calibration == calibration
    assert defense.calibrate(scenes(140, 1, (28, 28))).rule_version == defense.rule.version == 3
