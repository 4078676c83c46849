"""Read and write TorchServe's properties files. Escapes are left as they are, for Java to read."""

import re
from pathlib import Path

from litebd.files import atomic, serving_file

_ENTRY = re.compile(r"^[ \t]*([^#!\s=:][^\s=:]*)[ \t]*[=:]?[ \t]*(.*?)[ \t]*$", re.MULTILINE)


def read_properties(path: Path) -> dict[str, str]:
    text = re.sub(r"^[ \t]*[#!].*", "", _text(path), flags=re.MULTILINE)
    return dict(_ENTRY.findall(re.sub(r"\\\n[ \t]*", "", text)))


def write_properties(path: Path, values: dict[str, str]) -> None:
    """In the order of the project's own file, with its comments."""
    left, lines = dict(values), []
    for line in re.sub(r"\\\n[ \t]*", "", _text(serving_file("config.properties"))).splitlines():
        if not (entry := _ENTRY.match(line)):
            lines.append(line)
        elif entry[1] in left:
            lines.append(f"{entry[1]}={left.pop(entry[1])}")
    body = "".join(f"{line}\n" for line in (*lines, *map("=".join, left.items())))
    with atomic(path) as partial:
        partial.write_text(body, "utf-8", "surrogateescape")


def _text(path: Path) -> str:
    return path.read_text("utf-8-sig", "surrogateescape")
