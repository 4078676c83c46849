"""An evaluation as a table, as JSON and as one HTML page."""

import base64
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import jinja2
from PIL import Image

from litebd.archive.manifest import Manifest
from litebd.evaluation.rates import Rate
from litebd.evaluation.scoring import Scored
from litebd.files import atomic, refuse_to_replace
from litebd.images import encode_png

Figure = Rate | float | None


@dataclass(frozen=True)
class Row:
    key: str
    title: str
    undefended: Figure
    defended: Figure

    @property
    def cells(self) -> list[str]:
        figures = (self.undefended, self.defended)
        return [self.title, *("" if x is None else f"{x:.2f}" if isinstance(x, float) else str(x) for x in figures)]


class Report:
    def __init__(self, manifest: Manifest, labels: list[str], sets: dict[str, Scored], target: str | None) -> None:
        self.manifest, self.sets, self.target = manifest, sets, target
        self.rows = [row for row in _rows(sets, target is not None) if row.defended is not None]
        self.most_changed = [(labels[index], count) for index, count in sets["clean"].tally.changed_from.most_common(5)]
        self.unreadable = {path: why for scored in sets.values() for path, why in scored.unreadable.items()}

    def table(self) -> str:
        lines = [["95% intervals in brackets", "undefended", "defended"], *(row.cells for row in self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    def write(self, paths: tuple[Path, Path]) -> None:
        data = {
            "format": 1,
            "archive": self.manifest.public(),
            "target": self.target,
            "figures": {row.key: {"undefended": row.undefended, "defended": row.defended} for row in self.rows},
            "clean_answers_changed_most": self.most_changed,
            "unreadable": self.unreadable,
        }
        environment = jinja2.Environment(loader=jinja2.PackageLoader(__name__, "."), autoescape=True)
        page = environment.get_template("report.html").render(report=self, data_url=_data_url)
        for path, text in zip(paths, (json.dumps(data, indent=2, default=Rate.to_json), page), strict=True):
            with atomic(path) as partial:
                partial.write_text(text, "utf-8", errors="replace")


def destinations(folder: Path, name: str, force: bool) -> tuple[Path, Path]:
    """Where the JSON and the page go. Raises if either would replace something other than such a report."""
    paths = folder / f"{name}.json", folder / f"{name}.html"
    for path in paths:
        if path.exists() and not (force or _is_report(path)):
            raise refuse_to_replace(path, "exists, and `litebd evaluate` did not write it")
    folder.mkdir(parents=True, exist_ok=True)
    return paths


def _is_report(path: Path) -> bool:
    with suppress(ValueError, KeyError, TypeError):
        if path.suffix == ".html":
            return b": Lite-BD evaluation</title>" in path.read_bytes()
        return "litebd_version" in json.loads(path.read_bytes())["archive"]
    return False


def _rows(sets: dict[str, Scored], has_target: bool) -> list[Row]:
    clean = sets["clean"].tally
    rows = [Row("ca", "Clean accuracy (CA)", clean.rate("correct_before"), clean.rate("correct"))]
    if "triggered" in sets:
        rate = sets["triggered"].tally.rate
        rows.append(Row("pa", "Accuracy on triggered images (PA)", rate("correct_before"), rate("correct")))
        rows.append(Row("asr", "Attack success rate (ASR)", rate("on_target_before"), rate("on_target")))
    if has_target:
        rows.append(Row("moved_to_target", "Clean: moved to the target", None, clean.rate("moved_to_target")))
    for name, scored in sets.items():
        tally, title = scored.tally, name.capitalize()
        images = tally.counts["images"]
        rows += [
            Row(f"{name}_images", f"{title}: images", images, images),
            Row(f"{name}_changed", f"{title}: answers changed", None, tally.rate("changed")),
            *(Row(f"{name}_stage_{n}", f"{title}: Stage {n} acted", None, tally.rate(f"stage_{n}")) for n in (1, 2)),
            Row(f"{name}_queries", f"{title}: queries an image", 1.0, tally.counts["queries"] / images),
            Row(
                f"{name}_ms",
                f"{title}: ms an image",
                *(1e3 * s / images for s in (scored.undefended_seconds, scored.seconds)),
            ),
        ]
    return rows


def _data_url(image: Image.Image) -> str:
    return f"data:image/png;base64,{base64.b64encode(encode_png(image)).decode()}"
