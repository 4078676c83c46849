"""What `litebd audit` proves of a suspect's backdoors, and of an honest model under everyday changes."""

import json
import random
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from litebd.archive.contents import Contents
from litebd.archive.inputs import read_input
from litebd.evaluation.audit.findings import Finding, Investigation
from litebd.evaluation.audit.log import read_log
from litebd.evaluation.changes import CHANGES
from litebd.evaluation.scoring import predictions
from litebd.files import atomic
from litebd.images import find_images, to_levels
from litebd.serving.audit import AuditLog
from litebd.serving.predictor import Prediction, Predictor

INNOCENT = "innocent"
_BATCH = 10


def audit_suspect(contents: Contents, folder: Path, attacks: int, innocent: int) -> dict[str, Any]:
    """Each kind's verdict, or for an honest model, which has no targets, each everyday change's gravest.

    All the kinds share one log, with the false alarms among `innocent` clean images. The audit is not told which is
    which. Replays use the calibration images, and the log's are others.
    """
    path, predictor = folder / "targets.json", Predictor(contents)
    targets: dict[str, str] = json.loads(path.read_bytes()) if path.exists() else {}
    clean = torch.stack([read_input(contents, each) for each in _shuffled(folder / "clean")[:innocent]])
    if not targets:
        verdicts = {}
        for name, change in CHANGES.items():
            findings = _audited(contents, folder, {name: predictions(predictor, to_levels(change(clean / 255)))})
            verdicts[name] = findings[0].verdict if findings else "nothing"
        return {"changes": verdicts}

    traffic = {INNOCENT: predictions(predictor, clean)}
    for kind in targets:
        files, logged = _shuffled(folder / "triggered" / kind), list[Prediction]()
        while files and len(logged) < attacks:
            levels = torch.stack([read_input(contents, files.pop()) for _ in files[:_BATCH]])
            logged += [each for each in predictions(predictor, levels) if each.stage]
        traffic[kind] = logged[:attacks]
    findings = _audited(contents, folder, traffic)
    senders = [Counter(entry.client for entry in finding.entries) for finding in findings]
    kinds = {}
    for kind, target in targets.items():
        # A proof counts for the kind that gave most of its images.
        own = (
            finding.verdict
            for finding, counts in zip(findings, senders, strict=True)
            if finding.label == target
            and (counts.most_common(1)[0][0] == kind if finding.verdict == "backdoor" else counts[kind])
        )
        kinds[kind] = {"logged": len(traffic[kind]), "verdict": next(own, "nothing")}
    blamed = sum(c[INNOCENT] for finding, c in zip(findings, senders, strict=True) if finding.verdict == "backdoor")
    return {"triggers": kinds, "false_alarms": sum(each.stage > 0 for each in traffic[INNOCENT]), "blamed": blamed}


def save_audit(output: Path, suspect: str, record: dict[str, Any]) -> dict[str, Any]:
    """Returns every suspect's record."""
    path = output / "data" / "audits.json"
    records = (json.loads(path.read_bytes()) if path.exists() else {}) | {suspect: record}
    with atomic(path) as partial:
        partial.write_text(json.dumps(records, separators=(",", ":"), sort_keys=True) + "\n")
    return dict(records)


def totals(records: Iterable[dict[str, Any]]) -> str:
    backdoors, changes = Counter[str](), Counter[str]()
    for record in records:
        backdoors.update(each["verdict"] for each in record.get("triggers", {}).values())
        changes.update(record.get("changes", {}).values())
    return f"Backdoors: {dict(backdoors)}. Honest models under a change: {dict(changes)}."


def _audited(contents: Contents, folder: Path, traffic: dict[str, list[Prediction]]) -> list[Finding]:
    if not (logged := [(client, each) for client, seen in traffic.items() for each in seen if each.stage]):
        return []
    with tempfile.TemporaryDirectory() as temporary:
        log = AuditLog(Path(temporary), 10_000, contents.labels)
        for number, (client, prediction) in enumerate(logged):
            log.record(prediction, {"request_id": str(number), "client": client})
        entries, clean = read_log(Path(temporary))[0], find_images([folder / "calibration"])
        return Investigation(contents, entries, clean, lambda _: None).findings


def _shuffled(folder: Path) -> list[Path]:
    files = find_images([folder])
    return random.Random(0).sample(files, len(files))
