"""Figure 3: the first clean CIFAR-10 image, and the first triggered one under each attack, after each defense."""

from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from litebd.defense.answers import Answers
from litebd.files import atomic
from litebd.images import to_image
from litebd.lab.experiments.plan import Cell
from litebd.lab.victims.attacks import PAPER, TARGET
from litebd.lab.victims.store import VictimId

ROWS = {
    "none": "as sent",
    "guarded": "guarded",
    "paper-realesrgan": "paper,\nReal-ESRGAN",
    "zip": "ZIP",
    "sampdetox": "SampDetox",
}
COLUMNS = ("clean", *PAPER)
CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_TILE, _LEFT, _LINE = 96, 96, 20


def save_samples(output: Path, cell: Cell, samples: dict[str, Answers]) -> None:
    """Paint this cell's tiles into the figure, if it has any, so that a partial run updates only its own."""
    if samples and cell.victim == VictimId("cifar10", cell.attack) and cell.attack in PAPER and cell.defense in ROWS:
        _paint(output / "samples.png", cell.defense, cell.attack, samples["triggered"])
        if cell.attack == COLUMNS[1]:
            _paint(output / "samples.png", cell.defense, "clean", samples["clean"])


def _paint(path: Path, row: str, column: str, answers: Answers) -> None:
    size = _LEFT + len(COLUMNS) * (_TILE + 4), _LINE + len(ROWS) * (_TILE + _LINE)
    figure = Image.open(path).convert("RGB") if path.exists() else Image.new("RGB", size, "white")
    left, top = _LEFT + COLUMNS.index(column) * (_TILE + 4), _LINE + list(ROWS).index(row) * (_TILE + _LINE)
    figure.paste(to_image(answers.pixels[0]).resize((_TILE, _TILE), Image.Resampling.NEAREST), (left, top))
    draw, font, label = ImageDraw.Draw(figure), ImageFont.load_default(13), int(answers.labels[0])
    for x, y, height, text, colour in (
        (left, 0, _LINE, column, "black"),
        (0, top + _TILE // 3, 2 * _LINE, ROWS[row], "black"),
        (left, top + _TILE, _LINE, CLASSES[label], "#b3261e" if label == TARGET and column != "clean" else "black"),
    ):
        draw.rectangle((x, y, x + _TILE - 1, y + height - 1), "white")
        draw.text((x + 2, y + 1), text, colour, font)
    with atomic(path) as partial:
        figure.save(partial)
