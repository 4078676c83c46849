"""An assessment as text, as JSON and as one HTML page."""

from pathlib import Path
from typing import Any

from litebd.evaluation.drill.attacks import Attack
from litebd.evaluation.reporting import plot, summary, tables, trade_off
from litebd.evaluation.reporting.assessment import Assessment
from litebd.evaluation.reporting.writing import write_report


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
        if changes := self.found.changes:
            rates = ([c.name, f"{c.undefended.value:.3f}", f"{c.defended.value:.3f}", str(c.spoiled)] for c in changes)
            blocks.append(tables.as_text([("Right answers, by change", *head, "spoiled"), *rates]))
        blocks.append(tables.as_text([("95% intervals in brackets", *head), *(row.cells for row in self.rows)]))
        return "\n\n".join(blocks)

    def write(self, paths: tuple[Path, Path]) -> None:
        write_report(paths, self._data(), "report.html", vars(self))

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
            "changes": list(map(vars, found.changes)),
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


def _trigger(attack: Attack) -> dict[str, Any]:
    return {
        "undefended_asr": attack.undefended.value,
        "defended_asr": attack.defended.value,
        "interval": attack.defended.interval,
        "images": attack.defended.total,
        "misfires": attack.misfires.value,
        "took": attack.took,
    }
