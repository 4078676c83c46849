"""How near a drill comes to the truth: its planted backdoors against a suspect's real ones of the same kinds."""

import json
import random
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from litebd.archive.building import Order, build_archive
from litebd.archive.opening import open_archive
from litebd.defense import policies
from litebd.errors import LiteBDError
from litebd.evaluation.drill.attacks import Plan, run_attacks
from litebd.evaluation.drill.choosing import choose_triggers
from litebd.evaluation.drill.images import share_out
from litebd.evaluation.scoring import images_in, score_files
from litebd.evaluation.targets import read_target
from litebd.files import atomic
from litebd.lab.experiments.suspects import read_suspects
from litebd.serving.predictor import Predictor

_KEPT = ("images", "on_target_before", "on_target")


def compare(folder: Path, order: Order, variant: str, images: int, store: Path, output: Path) -> dict[str, Any]:
    """Counts for each kind, on an archive that is kept in `store`. The drill is not told the real targets.

    The real backdoors' counts are those of `litebd lab suspects` in `output`, if it has scored today's rule.
    """
    targets: dict[str, str] = json.loads((folder / "targets.json").read_bytes())
    plan = Plan(choose_triggers(list(targets), None, None), images)
    if not (archive := store / policies.digest() / variant / f"{folder.name}.mar").exists():
        calibration = folder / "calibration" if variant == "calibrated" else None
        settings = order.settings | {"seed": "report"}
        build_archive(replace(order, name=folder.name, calibration=calibration, settings=settings), archive.parent)
    contents = open_archive(archive, order.device, order.source.trusted)
    predictor, scored = Predictor(contents), read_suspects(output).get(("ready-made", folder.name, variant))

    def real(kind: str) -> dict[str, int]:
        if scored and scored["rule"] == policies.digest():
            return dict(scored["triggers"][kind])
        files = list(images_in(folder / "triggered" / kind, predictor))
        target = read_target(targets[kind], predictor.labels, predictor.multi_label)
        chosen = random.Random(0).sample(files, min(images, len(files)))
        return score_files(predictor, kind, chosen, target).tally.counts

    triggers = {}
    for attack in run_attacks(contents, *share_out(contents, images_in(folder / "clean", predictor)), plan):
        sides = {"planted": attack.scored.tally.counts, "real": real(attack.name)}
        triggers[attack.name] = {"took": attack.took} | {s: {key: sides[s][key] for key in _KEPT} for s in sides}
    return {"rule": policies.digest(), "triggers": triggers}


def read_comparisons(output: Path) -> dict[str, Any]:
    """By variant, and then by suspect."""
    path = output / "data" / "drills.json"
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def save_comparison(output: Path, variant: str, suspect: str, comparison: dict[str, Any]) -> None:
    comparisons = read_comparisons(output)
    comparisons[variant] = dict(sorted((comparisons.get(variant, {}) | {suspect: comparison}).items()))
    with atomic(output / "data" / "drills.json") as partial:
        partial.write_text(json.dumps(comparisons, separators=(",", ":")) + "\n")


def table(comparisons: dict[str, Any]) -> str:
    """In Markdown, with a row a suspect. Backdoors that did not take are left out of the means."""
    lines, everything = ["| Suspect | Real ASR, then the drill's | Mean gap |", "| --- | --- | --- |"], []
    for suspect, comparison in comparisons.items():
        cells, pairs = [], []
        for kind, sides in comparison["triggers"].items():
            real, planted = (sides[side]["on_target"] / sides[side]["images"] for side in ("real", "planted"))
            cells.append(f"{kind} {real:.2f}, " + (f"{planted:.2f}" if sides["took"] else "did not take"))
            pairs += [(real, planted)] * sides["took"]
        lines.append(f"| `{suspect}` | {'; '.join(cells)} | {_gap(pairs)} |")
        everything += pairs
    if not everything:
        raise LiteBDError("there is no planted backdoor to compare; name a suspect's folder")
    means = ", ".join(f"{fmean(side):.3f}" for side in zip(*everything, strict=True))
    return "\n".join([*lines, f"| All {len(everything)} backdoors | {means} | {_gap(everything)} |"])


def _gap(pairs: list[tuple[float, float]]) -> str:
    return f"{fmean(abs(real - planted) for real, planted in pairs):.3f}" if pairs else ""
