"""An archive says what it needs and what it holds."""

import ast
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import pytest

from handlers import litebd_handler
from handlers.litebd_handler import check_requirements
from litebd.archive.notices import write_notices
from litebd.archive.reading import read_manifest
from litebd.files import serving_file
from tests.archive.released import stored_archive


def test_its_requirements_have_ranges_that_this_machine_meets(demo_archive, tmp_path):
    with zipfile.ZipFile(demo_archive) as members:
        members.extract("requirements.txt", tmp_path)
        assert members.read("LICENSE").startswith(b"MIT License")
        assert b"Zalando" in members.read("NOTICE")
    lines = (tmp_path / "requirements.txt").read_text().splitlines()
    assert "torch>=2.16,<2.17" in lines
    assert all(">=" in line and "<" in line for line in lines)
    check_requirements(tmp_path)


def test_the_check_names_each_unmet_range_and_the_command(tmp_path):
    (tmp_path / "requirements.txt").write_text("torch>=1,<2\npyyaml\nnot-installed\n")
    with pytest.raises(RuntimeError) as raised:
        check_requirements(tmp_path)
    found = f"torch is {metadata.version('torch')}, not-installed is missing"
    assert str(raised.value).startswith(f"{found}; run `pip install 'torch>=1,<2' not-installed`")


def test_an_older_python_can_read_the_handler_and_is_told_so(tmp_path, monkeypatch):
    ast.parse(Path(litebd_handler.__file__).read_text(), feature_version=(3, 10))
    required = tomllib.loads(serving_file("pyproject.toml").read_text())["project"]["requires-python"]
    assert required == ">={}.{}".format(*litebd_handler.LEAST_PYTHON)
    monkeypatch.setattr(litebd_handler, "LEAST_PYTHON", (3, 99))
    with pytest.raises(RuntimeError, match=r"needs Python 3\.99"):
        check_requirements(tmp_path)


@pytest.mark.parametrize(
    ("name", "upscaler", "said", "licences"),
    [
        ("witness", "compact", ["mobilenetv3", "Altered", "ImageNet's terms"], ["Apache-2.0.txt"]),
        ("two-encoders", "compact", ["test_vit", "does not know"], []),
        ("none", "realesrgan", ["Xintao Wang"], ["Real-ESRGAN.txt"]),
    ],
)
def test_the_notice_credits_the_weights_inside(name, upscaler, said, licences, tmp_path):
    manifest = read_manifest(stored_archive(name, tmp_path))
    settings = manifest.settings.model_copy(update={"upscaler": upscaler})
    write_notices(manifest.model_copy(update={"settings": settings}), tmp_path)
    assert [words for words in said if words not in (tmp_path / "NOTICE").read_text()] == []
    assert [path.name for path in tmp_path.glob("licences/*")] == licences
