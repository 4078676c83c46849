"""An unpacked archive at work: encoded images in, one outcome an image out."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch
from torch import Tensor

from litebd.archive.contents import Contents
from litebd.defense.bands import NO_BAND
from litebd.errors import DefenseError, ImageError

TOP = 5
_LARGE_BYTES = 16_000  # below this, a thread costs more than the decoding
logger = logging.getLogger(__name__)

Ranking = list[tuple[int, float]]


@dataclass(frozen=True)
class Prediction:
    """A ranking is up to five (class, probability) pairs, best first. Pixels are (C, H, W) in 0-1."""

    ranking: Ranking
    original_ranking: Ranking
    stage: int
    band: int | None
    queries: int
    pixels: Tensor
    original_pixels: Tensor

    @property
    def index(self) -> int:
        return self.ranking[0][0]

    @property
    def original_index(self) -> int:
        return self.original_ranking[0][0]


@dataclass(frozen=True)
class Refusal:
    status: int
    message: str


Outcome = Prediction | Refusal


class Predictor:
    def __init__(self, contents: Contents) -> None:
        self.manifest, self.device, self.labels = contents.manifest, contents.device, contents.labels
        self.preprocessing, self.defense = contents.preprocessing, contents.defense
        self.seconds: Counter[str] = Counter()  # by step, since it was last cleared
        self._pixels = contents.pixels
        self._decoders = ThreadPoolExecutor(min(8, torch.get_num_threads()))

    def predict(self, bodies: Sequence[bytes | Refusal]) -> list[Outcome]:
        """A bad image, or one that breaks the classifier, is refused alone."""
        images = self.read(bodies)
        outcomes = iter(self._defend([image for image in images if isinstance(image, Tensor)]))
        return [next(outcomes) if isinstance(image, Tensor) else image for image in images]

    def read(self, bodies: Sequence[bytes | Refusal]) -> list[Tensor | Refusal]:
        start = time.perf_counter()
        large = sum(isinstance(body, bytes) and len(body) > _LARGE_BYTES for body in bodies) > 1
        images = list(self._decoders.map(self._read, bodies) if large else map(self._read, bodies))
        self.seconds.update({"decoding": time.perf_counter() - start})
        return images

    def _read(self, body: bytes | Refusal) -> Tensor | Refusal:
        if isinstance(body, Refusal):
            return body
        try:
            return self._pixels(body)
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
        columns = zip(
            self._rankings(answers.labels, answers.probabilities),
            self._rankings(answers.original_labels, answers.original_probabilities),
            answers.stage.tolist(),
            [None if band == NO_BAND else band for band in answers.band.tolist()],
            answers.queries.tolist(),
            answers.pixels,
            levels / 255,
            strict=True,
        )
        return [Prediction(*row) for row in columns]

    def _rankings(self, labels: Tensor, probabilities: Tensor | None) -> list[Ranking]:
        if labels.max() >= len(self.labels):
            raise DefenseError(f"the classifier gave a class beyond its {len(self.labels)} labels")
        if probabilities is None:
            return [[(label, 1.0)] for label in labels.tolist()]
        # The label comes first even in a tie.
        indices = probabilities.scatter(1, labels[:, None], 2.0).topk(min(TOP, probabilities.shape[1])).indices
        rows = zip(indices.tolist(), probabilities.gather(1, indices).tolist(), strict=True)
        return [list(zip(*row, strict=True)) for row in rows]
