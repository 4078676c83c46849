"""An archive with no calibration gets a witness from its labels' names."""

import zipfile

import pytest
import timm
from timm.models._hub import save_for_hf

from litebd.archive.manifest import NAMES_FILE
from litebd.archive.opening import open_archive
from litebd.archive.reading import read_manifest
from litebd.defense.calibration import coverage
from litebd.defense.witness import encoders, siglip
from litebd.images import encode_png
from tests.support import coloured

ARCHIVE = "model_store/mine.mar"


@pytest.fixture
def build(cli, tmp_path):
    network = timm.create_model("test_resnet", num_classes=4, pretrained_cfg_overlay={"input_size": (3, 72, 72)})
    names = {"label_names": ["apple", "frog", "whale", "banana"]}
    save_for_hf(network, tmp_path / "model", names, safe_serialization=True)
    return lambda *options: cli("archive", "--model", tmp_path / "model", "--name", "mine", *options)


def stored(tmp_path):
    with zipfile.ZipFile(tmp_path / ARCHIVE) as members:
        assert (NAMES_FILE in members.namelist()) == bool(read_manifest(tmp_path / ARCHIVE).name_witness)
    return read_manifest(tmp_path / ARCHIVE)


def offline(name, _):
    raise encoders.FetchError(name, ConnectionError())


def test_it_is_packed_kept_by_a_revision_and_replaced_by_a_calibration(build, cli, tmp_path, monkeypatch):
    assert "witness from the labels' names" in build().out.splitlines()[-1]
    assert (stored(tmp_path).name_witness, "timm" in stored(tmp_path).packages) == (siglip.SIGLIP, True)
    before = stored(tmp_path).checksums
    with monkeypatch.context() as patch:
        patch.setattr(encoders, "_download", None)
        assert cli("archive", "--model", ARCHIVE, "--set", "action=reject", "--set", "witness=auto").status == 0
        assert stored(tmp_path).checksums == before
        assert "witness" in open_archive(tmp_path / ARCHIVE).defense(coloured(2)[0]).seconds

    (tmp_path / "clean").mkdir()
    for index, pixels in enumerate(coloured(10)[0]):
        (tmp_path / f"clean/{index}.png").write_bytes(encode_png(pixels))
    monkeypatch.setattr(coverage, "check_classes", lambda *_: None)  # a random network may give one answer
    run = cli("archive", "--model", ARCHIVE, "--calibrate", "clean", "--set", "false_alarms=0.2")
    assert run.status == 0, run.err
    assert stored(tmp_path).name_witness is None


@pytest.mark.parametrize("setting", ["witness=none", "rule=none", "repairer=none", "outputs=multi-logits"])
def test_an_archive_that_would_not_hear_it_has_none(build, setting, tmp_path, monkeypatch):
    monkeypatch.setattr(encoders, "_download", None)
    assert build("--set", setting).status == 0
    assert stored(tmp_path).name_witness is None


def test_with_no_network_the_build_says_so_and_a_revision_adds_it_only_when_asked(build, cli, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(encoders, "_download", offline)
        result = build()
    assert "google/siglip-base-patch16-224 could not be fetched" in result.err
    assert result.out.splitlines()[-1].startswith("Protection: probes alone")
    cli("archive", "--model", ARCHIVE, "--set", "action=reject")
    assert stored(tmp_path).name_witness is None
    cli("archive", "--model", ARCHIVE, "--set", "witness=auto")
    assert stored(tmp_path).name_witness == siglip.SIGLIP
