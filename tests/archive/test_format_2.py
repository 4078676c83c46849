"""What release 0.2.1 stored, in `format-2`: a calibrated demo's configuration, and the answers that it gave."""

import json
import zipfile
from pathlib import Path

import pytest
import torch
import yaml
from PIL import Image

from litebd.archive.opening import open_archive
from litebd.archive.reading import read_manifest
from litebd.defense.versions import LATEST
from tests.support import clean_folder, encoded, sample_pixels, scenes

STORED = Path(__file__).with_name("format-2")
CONFIG = (STORED / "model-config.yaml").read_bytes()


@pytest.fixture
def released(demo_archive, tmp_path):
    with zipfile.ZipFile(demo_archive) as current, zipfile.ZipFile(tmp_path / "demo.mar", "w") as old:
        old.writestr("model-config.yaml", CONFIG)
        for name in yaml.safe_load(CONFIG)["litebd"]["checksums"]:
            old.writestr(name, current.read(name))
    return tmp_path / "demo.mar"


@pytest.mark.parametrize("revised", [False, True])
def test_its_archive_opens_with_its_calibration_and_its_answers(cli, released, revised):
    if revised:
        assert cli("archive", "--model", released, "--export-path=.", "--set=action=monitor").status == 0
    contents, expected = open_archive(released), json.loads((STORED / "answers.json").read_bytes())
    assert (contents.manifest.version, contents.defense.calibration.images) == ("1.0", 20)
    answers = contents.defense(torch.cat([sample_pixels(), scenes(6, 1, (28, 28), seed=1)]))
    assert (answers.labels.tolist(), answers.queries.tolist()) == (expected["labels"], expected["queries"])
    assert answers.evidence.tolist() == pytest.approx(expected["evidence"], abs=0.05)
    assert not contents.pixels(encoded(Image.new("LA", (28, 28)))).any()  # hidden pixels, as that release read them


def test_it_moves_to_todays_rule_and_decoding_with_a_new_calibration(cli, released, tmp_path):
    assert "--calibrate" in cli("archive", "--model", released).err
    assert cli("archive", "--model", released, "--calibrate", clean_folder(tmp_path)).status == 0
    moved = read_manifest(tmp_path / "model_store/demo.mar")
    assert (moved.rule_version, moved.calibration.rule_version) == (LATEST.version, LATEST.version)
    assert (moved.settings.decoding, moved.settings.seed, moved.settings.false_alarms) == ("viewer", "demo", 0.1)
