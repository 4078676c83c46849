"""Write a report as JSON and as one HTML page."""

import base64
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from litebd.evaluation.rates import Rate
from litebd.files import atomic, refuse_to_replace
from litebd.images import encode_png


def destinations(folder: Path, name: str, force: bool) -> tuple[Path, Path]:
    """Where the JSON and the page go. Raises if either would replace something other than such a report."""
    paths = folder / f"{name}.json", folder / f"{name}.html"
    for path in paths:
        if path.exists() and not (force or _is_report(path)):
            raise refuse_to_replace(path, "exists, and is not a report that litebd wrote")
    folder.mkdir(parents=True, exist_ok=True)
    return paths


def write_report(
    paths: tuple[Path, Path], data: Mapping[str, Any], template: str, values: Mapping[str, Any], private: bool = False
) -> None:
    loader = jinja2.PackageLoader(__name__, ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters.update(data_url=_data_url, percent="{:.1%}".format)
    page = environment.get_template(template).render(values)
    for path, text in zip(paths, (json.dumps(data, indent=2, default=Rate.to_json), page), strict=True):
        with atomic(path) as partial:
            partial.touch(0o600 if private else 0o666)
            partial.write_text(text, "utf-8", errors="replace")


def _is_report(path: Path) -> bool:
    with suppress(ValueError, KeyError, TypeError):
        if path.suffix == ".html":
            return bool(re.search(rb": Lite-BD \w+</title>", path.read_bytes()))
        return "litebd_version" in json.loads(path.read_bytes())["archive"]
    return False


def _data_url(image: Image.Image) -> str:
    return f"data:image/png;base64,{base64.b64encode(encode_png(image)).decode()}"
