import json

import pytest

from litebd.errors import LiteBDError
from litebd.suspect.labels import read_labels

NAMES = ["cat", "猫", 'a "b", c', "cat"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "\n".join(NAMES),
        " \r\n".join(NAMES) + "\r\n\r\n",
        json.dumps([f" {name}\t" for name in NAMES]),
        json.dumps({"object_type_names": NAMES}),
        json.dumps(dict(reversed(list(enumerate(NAMES)))), ensure_ascii=False),
        json.dumps({index: ["n01", name] for index, name in enumerate(NAMES)}),
    ],
)
def test_every_form_gives_the_same_names(tmp_path, text, encoding):
    (tmp_path / "labels").write_bytes(text.encode(encoding))
    assert read_labels(tmp_path / "labels") == NAMES


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a\n\nb", "line 2"),
        (b'{"1": "a"}', "no class 0"),
        (b'{"0": ', "JSON"),
        (b"caf\xe9", "UTF-8"),
        (b"", "empty"),
        (b'["a", " "]', "class 1 of .* empty"),
    ],
)
def test_mistakes_are_named(tmp_path, data, message):
    (tmp_path / "labels").write_bytes(data)
    with pytest.raises(LiteBDError, match=message):
        read_labels(tmp_path / "labels")
