"""An unpacked archive at work: encoded images in, one outcome an image out."""

import io
import logging
import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

import torch
from PIL import Image
from torch import Tensor

from litebd.archive.contents import Contents
from litebd.defense.bands import NO_BAND
from litebd.errors import DefenseError, ImageError
from litebd.images import FORMATS, MAX_BYTES, MAX_PIXELS

TOP = 5
_LARGE = 16_000  # below this many bytes, a thread costs more than the decoding
_WORTH_OVERLAPPING = 2**22  # bytes in a group; fewer are decoded sooner than a second pass would end
_GROUP_IMAGES = 256
_CPU_PIXELS = 2**21  # 41 images at 224x224, and 2 at 1024x1024
_GPU_PIXELS = 2**24
logger = logging.getLogger(__name__)

Ranking = list[tuple[int, float]]
Answer = int | frozenset[int]  # a class, or the labels of a multi-label classifier that are on


@dataclass(frozen=True)
class Prediction:
    """A ranking is (class, probability) pairs, best first: up to five, or all if `multi_label`.

    Pixels are (C, H, W) in 0-1.
    """

    ranking: Ranking
    original_ranking: Ranking
    stage: int
    band: int | None
    queries: int
    evidence: float
    pixels: Tensor
    original_pixels: Tensor
    consensus: bool
    multi_label: bool
    doubts: Tensor  # these are rows of `Answers`
    rivals: Tensor
    oddness: float
    witness_labels: Tensor

    @property
    def index(self) -> int:
        return self.ranking[0][0]

    @property
    def original_index(self) -> int:
        return self.original_ranking[0][0]

    @property
    def answer(self) -> Answer:
        return frozenset(labels_on(self.ranking)) if self.multi_label else self.index

    @property
    def original_answer(self) -> Answer:
        return frozenset(labels_on(self.original_ranking)) if self.multi_label else self.original_index

    @property
    def answered_by(self) -> str:
        return "consensus" if self.consensus else "classifier"

    @property
    def turned(self) -> dict[int, bool]:
        """The labels that the defense turned on (True) or off, the one that moved furthest first."""
        if not (self.multi_label and self.stage):
            return {}
        before, after = dict(self.original_ranking), dict(self.ranking)
        changed = {*labels_on(self.original_ranking)} ^ {*labels_on(self.ranking)}
        order = sorted(changed, key=lambda label: -abs(after[label] - before[label]))
        return {label: after[label] > before[label] for label in order}


def labels_on(ranking: Ranking) -> list[int]:
    return [label for label, probability in ranking if probability > 0.5]


@dataclass(frozen=True)
class Refusal:
    status: int
    message: str


Body = bytes | Image.Image | Refusal
Outcome = Prediction | Refusal


def pixel_count(body: bytes) -> float:
    """From the header alone; infinite if that cannot be read."""
    try:
        return math.prod(Image.open(io.BytesIO(body), formats=FORMATS).size)
    except Exception:  # Pillow's readers raise many types
        return math.inf


class Predictor:
    """Works through any number of images in groups of bounded pixels, bytes and, if given, `group_seconds`."""

    def __init__(self, contents: Contents, group_seconds: float = math.inf) -> None:
        self.manifest, self.device, self.labels = contents.manifest, contents.device, contents.labels
        self.preprocessing, self.defense = contents.preprocessing, contents.defense
        self.multi_label = self.manifest.settings.outputs.startswith("multi")
        self.seconds: Counter[str] = Counter()  # by step, since it was last cleared
        self.overlaps = self.device.type != "cpu"  # on a CPU, inference needs the cores that would decode
        self.contents = contents
        self._threads = min(8, torch.get_num_threads())
        self._decoders = ThreadPoolExecutor(self._threads)
        budget = _CPU_PIXELS if self.device.type == "cpu" else _GPU_PIXELS
        self._most = min(_GROUP_IMAGES, budget // math.prod(self.preprocessing.size))
        self._group_seconds = group_seconds
        self._pace = math.inf  # the last group's images a second

    def predict(self, bodies: Iterable[Body]) -> list[Outcome]:
        return list(self.stream(bodies))

    def answer(self, levels: Tensor) -> list[Outcome]:
        """For (N, C, H, W) uint8 images that are the classifier's input already."""
        return [outcome for group in levels.split(max(1, self._most)) for outcome in self._defend(list(group))]

    def stream(self, bodies: Iterable[Body]) -> Iterator[Outcome]:
        """Takes a body only when its group is due. A bad image, or one that breaks the classifier, is refused alone."""
        remaining = iter(bodies)
        while group := self._next_group(remaining):
            start = time.perf_counter()
            outcomes: list[Outcome] = []
            for images in self._decoded(group):
                answered = iter(self._defend([image for image in images if isinstance(image, Tensor)]))
                outcomes += [next(answered) if isinstance(image, Tensor) else image for image in images]
            if count := sum(isinstance(outcome, Prediction) for outcome in outcomes):
                self._pace = count / (time.perf_counter() - start)
            yield from outcomes

    def _next_group(self, bodies: Iterator[Body]) -> list[Body]:
        most = min(self._most, self._group_seconds * self._pace)
        group, held = [], 0
        for body in bodies:
            group.append(body)
            held += len(body) if isinstance(body, bytes) else 0
            if len(group) >= most or held > MAX_BYTES:
                break
        return group

    def _decoded(self, bodies: list[Body]) -> Iterator[list[Tensor | Refusal]]:
        """In order: all at once, or where decoding overlaps inference, as many at a time as are ready."""
        start, pending = time.perf_counter(), self._submitted(bodies)
        heavy = sum(len(body) for body in bodies if isinstance(body, bytes)) > _WORTH_OVERLAPPING
        fewest = self._threads if self.overlaps and heavy else len(bodies)
        ready: list[Tensor | Refusal] = []
        for index, body in enumerate(bodies):
            if len(ready) >= fewest and index in pending and not pending[index].done():
                self.seconds.update({"decoding": time.perf_counter() - start})
                yield ready
                start, ready = time.perf_counter(), []
            if index not in pending:
                wait(pending.values())  # the threads together hold no more pixels than the largest image does alone
            ready.append(pending[index].result() if index in pending else self._read(body))
        self.seconds.update({"decoding": time.perf_counter() - start})
        yield ready

    def _submitted(self, bodies: list[Body]) -> dict[int, Future[Tensor | Refusal]]:
        large = {index: body for index, body in enumerate(bodies) if isinstance(body, bytes) and len(body) > _LARGE}
        if len(large) < 2 or self._threads < 2:
            return {}
        shared = {index: body for index, body in large.items() if pixel_count(body) <= MAX_PIXELS / self._threads}
        return {index: self._decoders.submit(self._read, body) for index, body in shared.items()}

    def _read(self, body: Body) -> Tensor | Refusal:
        if isinstance(body, Refusal):
            return body
        try:
            return self.contents.pixels(body)
        except ImageError as error:
            return Refusal(error.status, str(error))
        except MemoryError:
            return Refusal(413, "the image is too large for the memory that is free")

    def _defend(self, images: list[Tensor]) -> list[Outcome]:
        """On any failure, out of memory included, try again in halves."""
        if not images:
            return []
        try:
            return self._predictions(torch.stack(images))
        except Exception as error:  # the suspect classifier may raise anything
            if len(images) == 1:
                # Only our own messages are logged: the classifier's could quote the image.
                logger.error(
                    "litebd: a request failed: %s", error if isinstance(error, DefenseError) else type(error).__name__
                )
                return [Refusal(500, "the classifier or the defense failed on this image, so no answer is given")]
        half = len(images) // 2
        return self._defend(images[:half]) + self._defend(images[half:])

    def _predictions(self, levels: Tensor) -> list[Outcome]:
        answers = self.defense(levels)
        self.seconds.update(answers.seconds)
        top = len(self.labels) if answers.multi_label else TOP
        columns = zip(
            self._rankings(answers.labels, answers.probabilities, top),
            self._rankings(answers.original_labels, answers.original_probabilities, top),
            answers.stage.tolist(),
            [None if band == NO_BAND else band for band in answers.band.tolist()],
            answers.queries.tolist(),
            answers.evidence.tolist(),
            answers.pixels,
            levels / 255,
            answers.consensus.tolist(),
            [answers.multi_label] * len(levels),
            answers.doubts,
            answers.rivals,
            answers.oddness.tolist(),
            answers.witness_labels,
            strict=True,
        )
        return [Prediction(*row) for row in columns]

    def _rankings(self, labels: Tensor, probabilities: Tensor | None, top: int) -> list[Ranking]:
        if labels.max() >= len(self.labels):
            raise DefenseError(f"the classifier gave a class beyond its {len(self.labels)} labels")
        if probabilities is None:
            return [[(label, 1.0)] for label in labels.tolist()]
        # The label comes first even in a tie.
        indices = probabilities.scatter(1, labels[:, None], 2.0).topk(min(top, probabilities.shape[1])).indices
        rows = zip(indices.tolist(), probabilities.gather(1, indices).tolist(), strict=True)
        return [list(zip(*row, strict=True)) for row in rows]
