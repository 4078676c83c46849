import shutil

import pytest

from litebd.archive.opening import open_archive
from litebd.archive.reading import read_manifest
from litebd.images import decode
from tests.support import CLEAN, build_demo, clean_folder, encoded


@pytest.fixture(scope="module")
def monitored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("monitored")
    return build_demo(folder, calibration=clean_folder(folder), false_alarms=0.1, action="monitor", seed="secret")


@pytest.fixture
def archive(monitored, tmp_path):
    (tmp_path / "model_store").mkdir()
    return shutil.copy(monitored, tmp_path / "model_store/demo.mar")


def test_going_from_monitor_to_purify_changes_nothing_else(cli, archive):
    before = read_manifest(archive)
    assert cli("archive", "--model", archive, "--version=2.3").status == 0
    assert cli("archive", "--model", archive, "--set=action=purify").status == 0
    settings = before.settings.model_copy(update={"action": "purify"})
    assert open_archive(archive).manifest == before.model_copy(update={"settings": settings, "version": "2.3"})


@pytest.mark.parametrize("change", ["--set=bands=40", "--set=background=black", "--set=detector=none", "--resize=32"])
def test_a_calibration_that_no_longer_holds_is_not_dropped_quietly(cli, archive, monitored, change):
    assert "--calibrate" in cli("archive", "--model", archive, change).err
    assert archive.read_bytes() == monitored.read_bytes()


def test_force_drops_a_calibration(cli, archive):
    assert "holds a calibration" in cli("archive", "--model=demo", "--name=demo").err
    assert cli("archive", "--model", archive, "--set=background=black", "--set=detector=none", "--force").status == 0
    contents, hidden = open_archive(archive), decode(CLEAN)
    hidden.putalpha(0)
    assert contents.manifest.calibration is None
    assert not contents.pixels(encoded(hidden)).any()


def test_recalibrating_skips_and_lists_what_it_cannot_read(cli, archive, tmp_path):
    clean = clean_folder(tmp_path, 21)
    (clean / "z.jxl").write_text("junk")
    (clean / "gone.png").symlink_to("nowhere")
    run = cli("archive", "--model", archive, "--set=bands=40", "--calibrate", clean)
    assert (run.status, "z.jxl" in run.err, "gone.png" in run.err) == (0, True, True)
    revised = open_archive(archive).manifest
    assert (revised.calibration.images, revised.settings.seed) == (21, "secret")
