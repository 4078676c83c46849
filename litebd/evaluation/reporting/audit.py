"""An audit's findings as text, as JSON and as one page that can go to the model's vendor."""

from functools import partial
from pathlib import Path
from typing import Any

from litebd.archive.contents import Contents
from litebd.archive.manifest import CLASSIFIER_FOLDER
from litebd.evaluation.audit.findings import Finding, Investigation
from litebd.evaluation.audit.log import ROWS, Entry, grouped, printable
from litebd.evaluation.reporting.writing import write_report
from litebd.evaluation.sheet import tile
from litebd.evaluation.targets import name_of


class AuditReport:
    def __init__(self, contents: Contents, entries: list[Entry], found: Investigation) -> None:
        self._found, self._labels, manifest = found, contents.labels, contents.manifest
        about = {"name", "version", "origin", "litebd_version"}
        files = {name: value for name, value in manifest.checksums.items() if name.startswith(CLASSIFIER_FOLDER)}
        self._data: dict[str, Any] = {
            "format": 1,
            "summary": _summary(found.findings),
            "archive": manifest.model_dump(include=about) | {"sha256": files},
            "entries": len(entries),
            "examined": found.examined,
            "clean_images": found.clean_images,
            "findings": list(map(_described, found.findings)),
        }

    def text(self) -> str:
        lines = [printable(self._data["summary"], 400)]
        for each in self._data["findings"]:
            clients = ", ".join(f"{printable(one['client'])} ({one['requests']:,})" for one in each["clients"][:5])
            lines += [f"\n{each['verdict']}: {printable(each['label'], 80)}", f"  {each['reason']}"]
            lines.append(f"  {each['requests']:,} requests, {each['first']} to {each['last']}, from {clients}")
        return "\n".join(lines)

    def write(self, paths: tuple[Path, Path]) -> None:
        sections = [
            (described, finding.replay, [tile(levels / 255) for levels in finding.examples])
            for described, finding in zip(self._data["findings"], self._found.findings, strict=True)
        ]
        values = {"sections": sections, "rows": ROWS, "named": partial(name_of, labels=self._labels)}
        write_report(paths, self._data, "audit.html", self._data | values, private=True)


def _summary(findings: list[Finding]) -> str:
    def labels(verdict: str) -> str:
        return ", ".join(dict.fromkeys(f"“{each.label}”" for each in findings if each.verdict == verdict))

    if proven := labels("backdoor"):
        return f"This model has a backdoor. A trigger taken from its traffic sends clean images to {proven}."
    if suspected := labels("suspected"):
        return f"No backdoor is proven, but overruled answers gather on {suspected}."
    if findings:
        return "No backdoor is proven. The traffic has drifted from the clean images."
    return "These images show no backdoor. That does not clear the model, which may hold one that nobody has used."


def _described(finding: Finding) -> dict[str, Any]:
    replay, by_client = finding.replay, grouped(finding.entries, lambda entry: entry.client or "unknown")
    return {
        "label": finding.label,
        "verdict": finding.verdict,
        "reason": finding.reason,
        **_span(finding.entries),
        "replay": replay
        and {
            "trigger": replay.kind,
            "rate": replay.rate,
            "control": replay.control,
            "light_alone": replay.light,
            "witness" if replay.by_witness else "defended": replay.second_opinion,
        },
        "clients": [{"client": client, **_span(own)} for client, own in by_client.items()],
        "request_ids": [entry.request_id for entry in finding.entries],
        "images": [str(entry.image) for entry in finding.entries],
    }


def _span(entries: list[Entry]) -> dict[str, Any]:
    first, last = (f"{entries[place].time:%Y-%m-%dT%H:%M:%SZ}" for place in (0, -1))
    return {"requests": len(entries), "first": first, "last": last}
