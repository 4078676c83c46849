"""The previous archive screens a new calibration's images."""

import shutil

import pytest
import torch

from litebd.archive.opening import open_archive
from litebd.archive.reading import read_manifest
from litebd.archive.screening import screened
from litebd.images import encode_png
from tests.colours import build_colours, save_model, stickered, write
from tests.support import barred, coloured


@pytest.fixture
def archive(colours_archive, tmp_path):
    (tmp_path / "model_store").mkdir()
    return shutil.copy(colours_archive, tmp_path / "model_store/colours.mar")


def traffic(folder, count, triggered, trigger=barred):
    pixels, truth = coloured(count + 2 * triggered, seed=2)
    write(folder, trigger(pixels[count:][truth[count:] != 3][:triggered]), "bad")
    return write(folder, pixels[:count])


@pytest.mark.parametrize("new_weights", [False, True])
def test_the_build_stops_at_a_label_whose_share_has_jumped(cli, archive, colours_archive, tmp_path, new_weights):
    source = [save_model(tmp_path / "new", 41), "--trust-model-code", "--like"] * new_weights
    run = cli("archive", "--model", *source, archive, "--calibrate", traffic(tmp_path / "traffic", 100, 60), "--force")
    assert (run.status, "'yellow' is the answer for 53%" in run.err) == (1, True)
    assert ("bad-0.png" in run.err, "image-" in run.err) == (True, False)
    assert [path.name for path in archive.parent.iterdir()] == ["colours.mar"]
    assert archive.read_bytes() == colours_archive.read_bytes()


def test_a_few_triggered_images_are_left_out_and_a_real_change_of_mix_passes(colours_archive, tmp_path):
    contents, notes = open_archive(colours_archive), []
    write(folder := traffic(tmp_path / "traffic", 160, 18, stickered), coloured(200, seed=3)[0][::4], "red")
    kept = screened(contents, contents, sorted(folder.iterdir()), notes.append)
    assert sum(path.name.startswith("bad") for path in kept) <= 2
    assert sum(not path.name.startswith("bad") for path in kept) >= 208
    assert any("trigger for 'yellow'" in note for note in notes)


def test_an_audit_log_is_refused_even_when_copied_and_trusted(cli, archive, tmp_path):
    (folder := traffic(tmp_path / "traffic", 140, 0)).joinpath("x.png").write_bytes(
        encode_png(torch.rand(3, 9, 9), "audit")
    )
    run = cli("archive", "--model", archive, "--calibrate", folder, "--trust-images", "--force")
    assert (run.status, "x.png" in run.err, "sample_dir" in run.err) == (1, True, True)


def test_an_archive_with_no_calibration_refuses_a_folder_of_triggers(cli, tmp_path):
    archive, folder = build_colours(tmp_path, witness="none"), traffic(tmp_path / "traffic", 0, 140, stickered)
    assert "--trust-images" in cli("archive", "--model", archive, "--calibrate", folder).err
    assert read_manifest(archive).calibration is None
