"""Run an archive over folders of clean and triggered images."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from litebd.archive.folders import labelled_images
from litebd.errors import LiteBDError
from litebd.evaluation.sheet import Examples
from litebd.evaluation.tally import Tally
from litebd.evaluation.targets import Target, meets, read_target
from litebd.serving.local import predict_files
from litebd.serving.predictor import Answer, Predictor, Refusal


@dataclass
class Scored:
    tally: Tally
    examples: Examples = field(default_factory=lambda: Examples(12))
    unreadable: dict[str, str] = field(default_factory=dict)
    seconds: float = 0.0
    undefended_seconds: float = 0.0


def evaluate(predictor: Predictor, clean: Path, triggered: Path | None, target: str | None) -> dict[str, Scored]:
    """Triggered images of the target's own class are left out."""
    kind = predictor.labels, predictor.multi_label
    aim = None if target is None else read_target(target, *kind)
    sets = {"clean": list(zip(*labelled_images(clean, *kind), strict=True))}
    if triggered:
        images = zip(*labelled_images(triggered, *kind), strict=True)
        sets["triggered"] = [(path, truth) for path, truth in images if not meets(truth, aim)]
        if not sets["triggered"]:
            raise LiteBDError(
                f"every image in {triggered} is filed under the target; name folders after the true classes"
            )
    return {name: _score(predictor, name, images, aim) for name, images in sets.items()}


def _score(predictor: Predictor, name: str, images: list[tuple[Path, Answer | None]], target: Target | None) -> Scored:
    scored, start = Scored(Tally(len(predictor.labels))), time.perf_counter()
    predictor.seconds.clear()
    for (path, truth), outcome in zip(
        images, predict_files(predictor, [path for path, _ in images], name), strict=True
    ):
        if isinstance(outcome, Refusal):
            scored.unreadable[str(path)] = outcome.message
        else:
            scored.tally.add(outcome.original_answer, outcome.answer, outcome.stage, outcome.queries, truth, target)
            scored.examples.add(path.name, outcome, predictor.labels)
    if len(scored.unreadable) == len(images):
        raise LiteBDError("no {} image could be scored; {}: {}".format(name, *next(iter(scored.unreadable.items()))))
    scored.seconds = time.perf_counter() - start
    scored.undefended_seconds = predictor.seconds["decoding"] + predictor.seconds["first query"]
    return scored
