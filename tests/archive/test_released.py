"""Whatever a release stored opens whole, and answers as it did."""

import pytest
from PIL import Image

from litebd import Calibration, Defense, LiteBDError, NameWitness
from litebd.archive.opening import open_archive
from litebd.archive.reading import read_manifest
from litebd.defense.policies import FOLDER
from tests.archive.released import ARCHIVES, CALIBRATIONS, assert_answers_as_released, stored, stored_archive
from tests.support import (
    barred,
    clean_folder,
    colour_classifier,
    coloured,
    demo_network,
    encoded,
    sample_pixels,
    scenes,
)

FILES = [path.stem for path in FOLDER.glob("*.json")]
pytestmark = pytest.mark.usefixtures("full_precision")


@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archive_answers_as_it_did(name, tmp_path):
    assert_answers_as_released(open_archive(stored_archive(name, tmp_path), trusted=True).defense, name)


@pytest.mark.parametrize("name", ["format-2", "witness"])
def test_a_revision_keeps_its_calibration_and_its_answers(cli, name, tmp_path):
    archive = stored_archive(name, tmp_path)
    before = read_manifest(archive).calibration.images
    assert cli("archive", "--model", archive, "--export-path=.", "--set=action=monitor").status == 0
    contents = open_archive(archive)
    assert (contents.manifest.version, contents.defense.calibration.images) == ("1.0", before)
    assert_answers_as_released(contents.defense, name)


@pytest.mark.parametrize("name", CALIBRATIONS)
def test_a_saved_calibration_answers_as_it_did(name):
    calibration = Calibration.load(stored(f"{name}.safetensors"))
    options = {} if calibration.witness else {"false_alarms": 0.1}
    assert_answers_as_released(Defense(colour_classifier, calibration=calibration, seed="stored", **options), name)


def test_a_saved_witness_from_names_stops_a_trigger():
    pixels, truth = coloured(16, seed=2)
    defense = Defense(colour_classifier, names=NameWitness.load(stored("names.safetensors")), seed=0)
    assert (defense(barred(pixels)).labels == truth).float().mean() > 0.8


def test_an_audit_log_is_read_whole(cli):
    entries = sum(len(path.read_text().splitlines()) for path in stored("audit").glob("*/requests.jsonl"))
    run = cli("audit", stored("audit"))
    assert (run.status, run.out.split()[0], "skipped" in run.err) == (0, str(entries), False)


def test_format_1s_calibration_selects_its_rule(tmp_path):
    calibration = read_manifest(stored_archive("format-1", tmp_path)).calibration
    defense = Defense(demo_network(), calibration=calibration, seed="demo", detector="none", witness="none")
    assert_answers_as_released(defense, "format-1")
    with pytest.raises(LiteBDError, match="at least"):
        defense.calibrate(sample_pixels())
    assert defense.calibration == calibration
    assert defense.calibrate(scenes(140, 1, (28, 28))).policy.name == defense.policy_for((28, 28)).name == "probes"


def test_format_2_reads_hidden_pixels_as_it_did(tmp_path):
    assert not open_archive(stored_archive("format-2", tmp_path)).pixels(encoded(Image.new("LA", (28, 28)))).any()


def test_format_2_moves_to_todays_rule_and_decoding_with_a_new_calibration(cli, tmp_path):
    archive = stored_archive("format-2", tmp_path)
    assert "--calibrate" in cli("archive", "--model", archive).err
    assert cli("archive", "--model", archive, "--calibrate", clean_folder(tmp_path)).status == 0
    moved = read_manifest(tmp_path / "model_store/format-2.mar")
    assert (moved.format, moved.rule_version, moved.policy.name in FILES) == (4, None, True)
    assert (moved.settings.decoding, moved.settings.seed, moved.settings.false_alarms) == ("viewer", "demo", 0.1)


@pytest.mark.parametrize("name", ["names", "format-1-plain"])
def test_a_revision_with_no_calibration_keeps_its_policy_unless_it_asks_for_nothing(cli, name, tmp_path):
    archive = stored_archive(name, tmp_path)
    before = read_manifest(archive).policy
    assert cli("archive", "--model", archive, "--export-path=.", "--version=1.0").status == 0
    assert (read_manifest(archive).format, read_manifest(archive).policy) == (4, before)
    assert cli("archive", "--model", archive, "--export-path=.").status == 0
    assert read_manifest(archive).policy.name in FILES
