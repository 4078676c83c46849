"""No build destroys an archive, and `--like` carries one's settings to new weights."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from litebd.archive import building
from litebd.archive.opening import open_archive
from litebd.archive.reading import read_manifest
from litebd.errors import LiteBDError
from litebd.files import atomic
from tests.colours import save_model
from tests.support import build_demo

LIVE = Path("model_store/colours.mar")


@pytest.fixture
def live(cli, colours_archive):
    LIVE.parent.mkdir()
    return read_manifest(shutil.copy(colours_archive, LIVE))


def test_a_backup_replaces_no_newer_archive_and_force_keeps_that_one_and_the_edits(cli, live):
    shutil.copy(LIVE, "backup.mar")
    assert cli("archive", "--model", LIVE, "--version=1.10").status == 0
    config = LIVE.with_suffix(".config.properties")
    config.write_text(config.read_text().replace("job_queue_size=256", "job_queue_size=32"))
    assert "newer than 1.9" in cli("archive", "--model=backup.mar", "--version=1.9").err
    assert cli("archive", "--model=backup.mar", "--set=background=black", "--force").status == 0
    kept = [open_archive(Path(f"model_store/previous/colours-{number}.mar")).manifest for number in (1, 2)]
    assert kept == [live, live.model_copy(update={"version": "1.10"})]
    for path in (config, Path("model_store/previous/colours-2.config.properties")):
        assert "job_queue_size=32" in path.read_text()


def test_a_backup_of_the_same_version_does_not_bring_back_an_older_calibration(cli, live, rewritten):
    backup = rewritten(LIVE, "model-config.yaml", b"    threshold: ", b"    threshold: 1")
    assert "would lose" in cli("archive", "--model", backup, "--set=action=reject").err
    assert read_manifest(LIVE) == live


def test_like_gives_new_weights_the_same_settings(cli, live, tmp_path):
    assert cli("archive", "--model", LIVE, "--set=action=reject", "--set=audit_dir=log", "--version=3").status == 0
    old, new = read_manifest(LIVE), ("--model", save_model(tmp_path / "new", push=0), "--trust-model-code")
    plain = "--name=colours", "--arch=new/model.py", "--input-size=72", "--mean=0", "--std=1", "--version=4"
    assert "--like" in cli("archive", *new, *plain).err
    run = cli("archive", *new, "--like", LIVE)
    assert (run.status, "calibration was for the old weights" in run.err) == (0, True)
    contents = open_archive(LIVE)
    assert (contents.manifest.settings, contents.manifest.version) == (old.settings, "3")
    assert (contents.manifest.classifier, contents.labels[3]) == (old.classifier, "yellow")
    assert contents.manifest.classifier_digest() != old.classifier_digest()
    assert read_manifest(Path("model_store/previous/colours-2.mar")) == old
    assert "action, audit_dir" in cli("archive", *new, *plain).err  # which went back to the default
    assert "leave out --like" in cli("archive", "--model", LIVE, "--like", LIVE).err


def test_a_build_does_not_replace_a_calibrated_one_that_finished_meanwhile(colours_archive, tmp_path, monkeypatch):
    def overtaken(*arguments, pack=building.pack):
        shutil.copy(colours_archive, tmp_path / "demo.mar")
        pack(*arguments)

    monkeypatch.setattr(building, "pack", overtaken)
    with pytest.raises(LiteBDError, match="while this build ran"):
        build_demo(tmp_path)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [colours_archive.read_bytes()]


def test_the_next_build_removes_what_a_killed_one_left_and_an_equal_one_keeps_no_copy(demo_archive, tmp_path):
    script = "import os, sys, litebd.files as f\nwith f.atomic(f.Path(sys.argv[1])): os.kill(os.getpid(), 9)"
    killed = subprocess.run([sys.executable, "-c", script, tmp_path / "x"], cwd=Path(__file__).parents[2])
    assert (killed.returncode, len([*tmp_path.glob(".partial-*")])) == (-signal.SIGKILL, 1)
    shutil.copy(demo_archive, tmp_path)
    with atomic(tmp_path / "living") as partial:
        partial.touch()
        build_demo(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["demo.mar", "living"]
