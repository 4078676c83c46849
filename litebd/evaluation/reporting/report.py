"""An assessment as text, as JSON and as one HTML page."""

import base64
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from litebd.evaluation.drill.attacks import Attack
from litebd.evaluation.rates import Rate
from litebd.evaluation.reporting import plot, summary, tables, trade_off
from litebd.evaluation.reporting.assessment import Assessment
from litebd.files import atomic, refuse_to_replace
from litebd.images import encode_png


class Report:
    def __init__(self, found: Assessment) -> None:
        self.found = found
        self.sentences, self.warnings = summary.sentences(found), summary.warnings(found)
        self.rows, self.recalls = tables.figures(found), tables.recalls(found)
        self.most_changed = [(found.labels[k], count) for k, count in found.clean_tally.changed_from.most_common(5)]
        self.settings = trade_off.trade_off(found)
        self.plots = plot.plots(self.settings)
        self.command = trade_off.command(found, self.settings) if self.settings else None
        self.attacks = [*found.worst_first, *(attack for attack in found.attacks if not attack.took)]

    def text(self) -> str:
        head = "undefended", "defended"
        blocks = ["\n".join(self.sentences.values())]
        if self.attacks:
            rows = ([a.name, str(a.undefended), str(a.defended) if a.took else "did not take"] for a in self.attacks)
            blocks.append(tables.as_text([("ASR by trigger", *head), *rows]))
        blocks.append(tables.as_text([("95% intervals in brackets", *head), *(row.cells for row in self.rows)]))
        return "\n\n".join(blocks)

    def write(self, paths: tuple[Path, Path]) -> None:
        loader = jinja2.PackageLoader(__name__, ".")
        environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
        environment.filters.update(data_url=_data_url, percent="{:.1%}".format)
        page = environment.get_template("report.html").render(vars(self))
        for path, text in zip(paths, (json.dumps(self._data(), indent=2, default=Rate.to_json), page), strict=True):
            with atomic(path) as partial:
                partial.write_text(text, "utf-8", errors="replace")

    def _data(self) -> dict[str, Any]:
        found = self.found
        drilled = {
            "triggers": {attack.name: _trigger(attack) for attack in found.attacks},
            "planted_on": list(map(str, found.planted_on)),
        }
        return {
            "format": 1,
            "summary": self.sentences,
            "warnings": self.warnings,
            "archive": found.manifest.public(),
            "target": found.target,
            "figures": {row.key: {"undefended": row.undefended, "defended": row.defended} for row in self.rows},
            **(drilled if found.attacks else {}),
            "trade_off": list(map(vars, self.settings)),
            "recall": list(map(vars, self.recalls)),
            "clean_answers_changed_most": self.most_changed,
            "used_in_calibration": found.clean.calibrated_on,
            "unreadable": found.unreadable,
            "images": [
                {"set": name} | record.to_json(found.labels)
                for name, scored in found.sets.items()
                for record in scored.records
            ],
        }


def destinations(folder: Path, name: str, force: bool) -> tuple[Path, Path]:
    """Where the JSON and the page go. Raises if either would replace something other than such a report."""
    paths = folder / f"{name}.json", folder / f"{name}.html"
    for path in paths:
        if path.exists() and not (force or _is_report(path)):
            raise refuse_to_replace(path, "exists, and is not a report that litebd wrote")
    folder.mkdir(parents=True, exist_ok=True)
    return paths


def _is_report(path: Path) -> bool:
    with suppress(ValueError, KeyError, TypeError):
        if path.suffix == ".html":
            return b": Lite-BD evaluation</title>" in path.read_bytes()
        return "litebd_version" in json.loads(path.read_bytes())["archive"]
    return False


def _trigger(attack: Attack) -> dict[str, Any]:
    return {
        "undefended_asr": attack.undefended.value,
        "defended_asr": attack.defended.value,
        "interval": attack.defended.interval,
        "images": attack.defended.total,
        "misfires": attack.misfires.value,
        "took": attack.took,
    }


def _data_url(image: Image.Image) -> str:
    return f"data:image/png;base64,{base64.b64encode(encode_png(image)).decode()}"
