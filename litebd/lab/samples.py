"""Figure 3: the first triggered CIFAR-10 image under each attack, before and after."""

from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from litebd.files import atomic
from litebd.images import to_image
from litebd.lab.arena import Defender
from litebd.lab.attacks import PAPER
from litebd.lab.plan import Cell

ROWS = {"none": "triggered", "guarded": "guarded", "paper-realesrgan": "paper,\nReal-ESRGAN"}
CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_TILE, _LEFT, _LINE = 96, 96, 20


def save_sample(output: Path, cell: Cell, defender: Defender, pixels: Tensor, targets: Tensor) -> None:
    """Paint this cell's tile into the figure, if it has one, so that a partial run updates only its own."""
    if cell.victim.dataset != "cifar10" or cell.attack not in PAPER or cell.defense not in ROWS:
        return
    path, answers = output / "samples.png", defender(pixels, targets)
    size = _LEFT + len(PAPER) * (_TILE + 4), _LINE + len(ROWS) * (_TILE + _LINE)
    figure = Image.open(path).convert("RGB") if path.exists() else Image.new("RGB", size, "white")
    left, top = (
        _LEFT + list(PAPER).index(cell.attack) * (_TILE + 4),
        _LINE + list(ROWS).index(cell.defense) * (_TILE + _LINE),
    )
    figure.paste(to_image(answers.pixels[0]).resize((_TILE, _TILE), Image.Resampling.NEAREST), (left, top))
    draw, font = ImageDraw.Draw(figure), ImageFont.load_default(13)
    for x, y, height, text, colour in (
        (left, 0, _LINE, cell.attack, "black"),
        (0, top + _TILE // 3, 2 * _LINE, ROWS[cell.defense], "black"),
        (left, top + _TILE, _LINE, CLASSES[answers.labels[0]], "#b3261e" if answers.labels == targets else "black"),
    ):
        draw.rectangle((x, y, x + _TILE - 1, y + height - 1), "white")
        draw.text((x + 2, y + 1), text, colour, font)
    with atomic(path) as partial:
        figure.save(partial)
