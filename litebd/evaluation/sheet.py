"""Before-and-after pictures."""

from dataclasses import dataclass
from typing import Self

from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor

from litebd.evaluation.targets import Switch, name_of
from litebd.images import to_image
from litebd.serving.predictor import Answer, Prediction

TILE = 128
_GAP = 16
_LINE = 18
_COLUMNS = 3


@dataclass(frozen=True)
class Example:
    name: str
    before: Image.Image
    after: Image.Image
    original_label: str
    label: str
    stage: int
    verdict: str
    truth: str | None

    @classmethod
    def of(cls, name: str, prediction: Prediction, labels: list[str], truth: Answer | None = None) -> Self:
        pictures = tile(prediction.original_pixels), tile(prediction.pixels)
        before, after = (name_of(answer, labels) for answer in (prediction.original_answer, prediction.answer))
        known = None if truth is None else name_of(truth, labels)
        return cls(name, *pictures, before, after, prediction.stage, _verdict(prediction, labels), known)


class Examples:
    """Keeps up to `limit` images, preferring purified ones."""

    def __init__(self, limit: int) -> None:
        self.kept: list[Example] = []
        self._limit = limit

    def add(self, name: str, prediction: Prediction, labels: list[str]) -> None:
        if len(self.kept) == self._limit:
            spare = next((index for index in reversed(range(self._limit)) if not self.kept[index].stage), None)
            if spare is None or not prediction.stage:
                return
            del self.kept[spare]
        self.kept.append(Example.of(name, prediction, labels))


class Worst:
    """Keeps the `limit` images with the highest rank, highest first."""

    def __init__(self, limit: int) -> None:
        self._ranked: list[tuple[tuple[float, ...], Example]] = []
        self._limit = limit

    @property
    def kept(self) -> list[Example]:
        return [example for _, example in self._ranked]

    def offer(
        self, rank: tuple[float, ...], name: str, prediction: Prediction, truth: Answer | None, labels: list[str]
    ) -> None:
        if len(self._ranked) < self._limit or rank > self._ranked[-1][0]:
            entries = [*self._ranked, (rank, Example.of(name, prediction, labels, truth))]
            self._ranked = sorted(entries, key=lambda entry: entry[0], reverse=True)[: self._limit]


def _verdict(prediction: Prediction, labels: list[str]) -> str:
    if not prediction.stage:
        return "unchanged"
    how = "purified by consensus" if prediction.consensus else f"purified by Stage {prediction.stage}"
    turned = ", ".join(name_of(Switch(*switch), labels) for switch in prediction.turned.items())
    return f"{how}: {turned}" if turned else how


def tile(pixels: Tensor) -> Image.Image:
    image = to_image(pixels).convert("RGB")
    method = Image.Resampling.NEAREST if max(image.size) < TILE else Image.Resampling.LANCZOS
    return ImageOps.pad(image, (TILE, TILE), method, color="white")


def draw_sheet(examples: list[Example]) -> Image.Image:
    width, height = 2 * TILE + 4 + _GAP, TILE + 3 * _LINE + _GAP
    columns = min(_COLUMNS, len(examples))
    sheet = Image.new("RGB", (columns * width + _GAP, -(-len(examples) // columns) * height + _GAP), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)

    def write(x: int, y: int, text: str, room: int, colour: str = "black") -> None:
        text = " ".join(text.split())[:80].encode(errors="replace").decode()
        while draw.textlength(text, font) > room:
            text = text[:-4] + "..."
        draw.text((x, y), text, colour, font)

    for index, example in enumerate(examples):
        left, top = _GAP + index % columns * width, _GAP + index // columns * height
        write(left, top - 2, example.name, 2 * TILE, "#555555")
        for x, picture, caption in (
            (left, example.before, f"before: {example.original_label}"),
            (left + TILE + 4, example.after, f"after: {example.label}"),
        ):
            sheet.paste(picture, (x, top + _LINE))
            write(x, top + _LINE + TILE + 2, caption, TILE)
        write(left, top + 2 * _LINE + TILE, example.verdict, 2 * TILE, "#b3261e" if example.stage else "#1b6e3c")
    return sheet
