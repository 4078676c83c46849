import os

import pytest

from litebd.errors import LiteBDError
from litebd.images import find_images
from tests.support import encoded, photo


def test_images_are_found_by_name_or_by_content_and_the_rest_is_reported(tmp_path, capsys):
    for name in ("b.JPG", "a/c.png", ".DS_Store", "._b.JPG", "notes.txt", "__MACOSX/d.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("P3 and BM are how some images start")
    for name, kind in {"3f9a": "JPEG", "scan.2024": "PNG", "raw.nef": "TIFF"}.items():
        (tmp_path / name).write_bytes(encoded(photo(), kind))
    os.mkfifo(tmp_path / "pipe.png")
    assert find_images([tmp_path]) == [tmp_path / name for name in ("3f9a", "a/c.png", "b.JPG", "scan.2024")]
    others = ", ".join(repr(str(tmp_path / name)) for name in ("notes.txt", "pipe.png", "raw.nef"))
    assert capsys.readouterr().err == f"litebd: skipped as not an image in a supported format: {others}\n"
    with pytest.raises(LiteBDError, match="does not exist"):
        find_images([tmp_path / "absent"])


def test_links_lead_to_each_folder_once_and_never_upwards(tmp_path):
    for name in ("root/shoe/1.png", "elsewhere/2.png", "beside.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    links = {"shoe/latest": ".", "a": "shoe", "up": "..", "bag": "../elsewhere", "copy": "../elsewhere"}
    for name, target in links.items():
        (tmp_path / "root" / name).symlink_to(target)
    assert find_images([tmp_path / "root"]) == [tmp_path / "root/bag/2.png", tmp_path / "root/shoe/1.png"]
