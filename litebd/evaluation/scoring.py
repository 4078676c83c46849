"""Run an archive over folders of clean and triggered images."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from torch import Tensor

from litebd.archive.contents import Contents
from litebd.archive.folders import labelled_images
from litebd.defense.defense import Defense
from litebd.errors import DefenseError, LiteBDError
from litebd.evaluation.records import Record, tally_of
from litebd.evaluation.sheet import Worst
from litebd.evaluation.tally import Tally
from litebd.evaluation.targets import Target, meets, read_target
from litebd.images import image_digest, to_levels
from litebd.progress import progress
from litebd.serving.local import answer_files
from litebd.serving.predictor import Answer, Outcome, Prediction, Predictor, Refusal

PICTURES = 18
Labelled = tuple[Path, Answer | None]


class Scored:
    """One set of images: a record of each, and pictures of the worst."""

    def __init__(self, predictor: Predictor) -> None:
        self.records: list[Record] = []
        self.changed, self.through = Worst(PICTURES), Worst(PICTURES)
        self.unreadable: dict[str, str] = {}
        self.calibrated_on: list[str] = []  # the files that calibration used too
        self.seconds = self.undefended_seconds = 0.0
        self._labels, self._digests = predictor.labels, set(predictor.manifest.calibrated_on.split())

    @property
    def tally(self) -> Tally:
        return tally_of(self.records, len(self._labels))

    def add(self, path: Path, truth: Answer | None, target: Target | None, outcome: Outcome) -> None:
        if isinstance(outcome, Refusal):
            self.unreadable[str(path)] = outcome.message
            return
        self.records.append(record := Record.of(str(path), truth, target, outcome))
        if self._digests and image_digest(to_levels(outcome.original_pixels)) in self._digests:
            self.calibrated_on.append(record.file)
        if record.answer != record.original:
            counts = tally_of([record], len(self._labels)).counts
            harm = counts["correct_before"] - counts["correct"]
            self.changed.offer((harm, record.confidence), path.name, outcome, truth, self._labels)
        if meets(record.answer, target):
            self.through.offer((-record.evidence, record.confidence), path.name, outcome, truth, self._labels)

    @contextmanager
    def scoring(self, predictor: Predictor, name: str) -> Iterator[None]:
        """Time what is added within the block, and raise if none of it could be scored."""
        start = time.perf_counter()
        predictor.seconds.clear()
        yield
        if not self.records:
            raise LiteBDError("no {} image could be scored; {}: {}".format(name, *next(iter(self.unreadable.items()))))
        self.seconds = time.perf_counter() - start
        self.undefended_seconds = predictor.seconds["decoding"] + predictor.seconds["first query"]


def evaluate(predictor: Predictor, clean: Path, triggered: Path | None, target: str | None) -> dict[str, Scored]:
    """Triggered images of the target's own class are left out."""
    aim = None if target is None else read_target(target, predictor.labels, predictor.multi_label)
    sets = {"clean": list(images_in(clean, predictor))}
    if triggered:
        sets["triggered"] = [(path, truth) for path, truth in images_in(triggered, predictor) if not meets(truth, aim)]
        if not sets["triggered"]:
            raise LiteBDError(
                f"every image in {triggered} is filed under the target; name folders after the true classes"
            )
    return {name: score_files(predictor, name, images, aim) for name, images in sets.items()}


def undefended(contents: Contents) -> Predictor:
    """The archive's classifier alone."""
    plain, outputs = Predictor(contents), contents.manifest.settings.outputs
    plain.defense = Defense(contents.classifier, device=contents.device, rule="none", outputs=outputs)
    return plain


def predictions(predictor: Predictor, levels: Tensor) -> list[Prediction]:
    outcomes = predictor.answer(levels)
    if refusal := next((each for each in outcomes if isinstance(each, Refusal)), None):
        raise DefenseError(refusal.message)
    return [each for each in outcomes if isinstance(each, Prediction)]


def images_in(folder: Path, predictor: Predictor) -> Iterable[Labelled]:
    return zip(*labelled_images(folder, predictor.labels, predictor.multi_label), strict=True)


def score_files(predictor: Predictor, name: str, images: Sequence[Labelled], target: Target | None) -> Scored:
    scored, outcomes = Scored(predictor), answer_files(predictor, progress([path for path, _ in images], name))
    with scored.scoring(predictor, name):
        for (_, truth), (path, outcome) in zip(images, outcomes, strict=True):
            scored.add(path, truth, target, outcome)
    return scored
