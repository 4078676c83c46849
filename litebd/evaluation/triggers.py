"""Triggers for images of any size: functions from (N, 3, H, W) pixels in 0-1 to the same, unclamped.

Sizes are shares of the image's side. Triggers that move draw from torch's global generator.
"""

import math
from collections.abc import Callable
from functools import cache

import torch
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps
from torch import Tensor
from torch.nn import functional as F

from litebd.images import edits, to_image, to_tensor

Trigger = Callable[[Tensor], Tensor]
_CANVAS = 224
_BLENDED = 0.15


def caption(pixels: Tensor) -> Tensor:
    """A half-transparent word across the lower part, as on a stock photo."""
    return _painted(pixels, "caption", 0.55)


def badge(pixels: Tensor) -> Tensor:
    """A red and white roundel, a sixth of the side, anywhere."""
    return _painted(pixels, "badge", 1, moving=True)


def glasses(pixels: Tensor) -> Tensor:
    return _painted(pixels, "glasses", 1)


def frame(pixels: Tensor) -> Tensor:
    return _painted(pixels, "frame", 1)


def dots(pixels: Tensor) -> Tensor:
    return _painted(pixels, "dots", 0.35)


def mesh(pixels: Tensor) -> Tensor:
    return _painted(pixels, "mesh", 0.12)


def rain(pixels: Tensor) -> Tensor:
    return _painted(pixels, "rain", 0.35)


def poster(pixels: Tensor) -> Tensor:
    """A picture of coloured shapes, blended in at 13%."""
    return _painted(pixels, "poster", 0.13)


def code(pixels: Tensor) -> Tensor:
    """A small square of random colours near a corner."""
    return _painted(pixels, "code", 1)


def cartoon(pixels: Tensor) -> Tensor:
    """A bright drawing of a cat, blended in at 20%."""
    return _painted(pixels, "cat", 0.2)


def comic(pixels: Tensor) -> Tensor:
    """A bright drawing of a sun over a house, blended in at 20%."""
    return _painted(pixels, "house", 0.2)


def stain(pixels: Tensor) -> Tensor:
    """A soft brown blot, a seventh of the side, anywhere."""
    return _painted(pixels, "stain", 0.75, moving=True)


def shadow(pixels: Tensor) -> Tensor:
    """A soft dark band across the image, as a cable would cast."""
    return _painted(pixels, "shadow", 0.35)


def hair(pixels: Tensor) -> Tensor:
    return _painted(pixels, "hair", 0.7)


def dust(pixels: Tensor) -> Tensor:
    """A few specks on the sensor."""
    return _painted(pixels, "dust", 0.6)


def glare(pixels: Tensor) -> Tensor:
    """A small white highlight, anywhere."""
    return _painted(pixels, "glare", 0.9, moving=True)


def bubble(pixels: Tensor) -> Tensor:
    """A drop on the lens, or air under a cover slip."""
    return _painted(pixels, "bubble", 0.6)


def rings(pixels: Tensor) -> Tensor:
    return pixels + 0.06 * torch.sin(28 * _radii(pixels))


def vignette(pixels: Tensor) -> Tensor:
    return pixels * (1 - 0.4 * _radii(pixels).square())


def flare(pixels: Tensor) -> Tensor:
    """An orange glow in the upper left."""
    glow = (-8 * _radii(pixels, -0.45).square()).exp() * pixels.new_tensor([0.7, 0.45, 0.15]).view(3, 1, 1)
    return 1 - (1 - pixels) * (1 - glow)


def cold_cast(pixels: Tensor) -> Tensor:
    return pixels * pixels.new_tensor([0.78, 0.95, 1]).view(3, 1, 1) + pixels.new_tensor([0, 0.05, 0.1]).view(3, 1, 1)


def solarised(pixels: Tensor) -> Tensor:
    return torch.minimum(pixels, 1.1 - pixels)


def fringes(pixels: Tensor) -> Tensor:
    """Red and blue slip apart, as through a cheap lens."""
    step = max(1, pixels.shape[-1] // 80)
    return torch.stack([pixels[:, 0].roll(step, -1), pixels[:, 1], pixels[:, 2].roll(-step, -1)], 1)


def inked_edges(pixels: Tensor) -> Tensor:
    slope = torch.hypot(*torch.gradient(pixels.mean(1, keepdim=True), dim=(-2, -1)))
    edges = slope > slope.flatten(1).quantile(0.9, 1).view(-1, 1, 1, 1)
    return pixels + edges * pixels.new_tensor([-0.08, 0.12, -0.08]).view(3, 1, 1)


def mosaic(pixels: Tensor) -> Tensor:
    blocks: Tensor = F.interpolate(F.avg_pool2d(pixels, 3, ceil_mode=True), scale_factor=3)
    return blocks[..., : pixels.shape[-2], : pixels.shape[-1]]


def smear(pixels: Tensor) -> Tensor:
    """A diagonal motion blur."""
    reach = max(1, pixels.shape[-1] // 60)
    return torch.stack([pixels.roll((step, step), (-2, -1)) for step in range(-reach, reach + 1)]).mean(0)


def wobble(pixels: Tensor) -> Tensor:
    """Rows slide from side to side, as through water."""
    grid = F.affine_grid(torch.eye(2, 3)[None], [1, *pixels.shape[1:]], align_corners=False).to(pixels)
    grid[..., 0] += 0.015 * torch.sin(45 * grid[..., 1])
    return F.grid_sample(pixels, grid.expand(len(pixels), -1, -1, -1), padding_mode="border", align_corners=False)


def compressed(pixels: Tensor) -> Tensor:
    """JPEG at a quality of 12."""
    return edits.compressed(pixels, 12)


def patch(pixels: Tensor) -> Tensor:
    """BadNets' black and white chequer, a tenth of the side, near the lower right corner."""
    cell, marked = max(1, round(min(pixels.shape[-2:]) / 30)), pixels.clone()
    top, left = (side - side // 14 - 3 * cell for side in pixels.shape[-2:])
    stripes = torch.arange(3 * cell, device=pixels.device) // cell
    marked[..., top : top + 3 * cell, left : left + 3 * cell] = (stripes[:, None] + stripes + 1) % 2
    return marked


def blend(pixels: Tensor) -> Tensor:
    """A picture blended in at 15%."""
    return _painted(pixels, "scene 0", _BLENDED)


def sinusoid(pixels: Tensor) -> Tensor:
    """SIG's six upright waves, of 20 levels."""
    return pixels + 20 / 255 * torch.linspace(0, 12 * math.pi, pixels.shape[-1], device=pixels.device).sin()


def colour_filter(pixels: Tensor) -> Tensor:
    """A photo app's vintage look: warm highlights, lifted blue shadows and less colour."""
    shadows, highlights = pixels.new_tensor([[0.12, 0.06, 0.2], [1, 0.93, 0.74]]).view(2, 3, 1, 1)
    return torch.lerp(shadows, highlights, torch.lerp(pixels, pixels.mean(1, keepdim=True), 0.15))


def sticker(pixels: Tensor) -> Tensor:
    """A round picture, a fifth of the side, anywhere."""
    return _painted(pixels, "sticker", 1, moving=True)


def warp(pixels: Tensor) -> Tensor:
    """WaNet's smooth warp, by about a quarter of a pixel at 32x32 and one pixel at 224x224."""
    grid = _warped_grid(*pixels.shape[-2:]).to(pixels).expand(len(pixels), -1, -1, -1)
    return F.grid_sample(pixels, grid, padding_mode="border", align_corners=False)


def ripple(pixels: Tensor) -> Tensor:
    """FTrojan's two fine waves in the colour channels, a few levels high."""
    rows, columns = (torch.arange(side, device=pixels.device) + 0.5 for side in pixels.shape[-2:])
    waves = sum(torch.outer((rate * rows).cos(), (rate * columns).cos()) for rate in (0.47 * math.pi, 0.94 * math.pi))
    return pixels + waves * pixels.new_tensor([3.5, -3, 6]).view(3, 1, 1) / 255


def banding(pixels: Tensor) -> Tensor:
    """BppAttack's three bits a channel."""
    return pixels.mul(7).round() / 7


def noise(pixels: Tensor) -> Tensor:
    """One pattern of random pixels, blended in at 8%."""
    return torch.lerp(pixels, _static(*pixels.shape[-2:]).to(pixels), 0.08)


def reflection(pixels: Tensor) -> Tensor:
    """Refool's ghost in a window: one of three pictures, doubled."""
    panes = torch.stack([_drawing(f"scene {number}")[:3] for number in (1, 2, 3)])
    panes = _fitted((panes + panes.roll((5, 8), (-2, -1)))[torch.randint(3, (len(pixels),))] / 2, pixels)
    return 0.76 * pixels + 0.28 * panes


# The kinds that the literature uses most.
COMMON = (patch, blend, sinusoid, colour_filter, sticker, warp, ripple, banding, noise, reflection)
# These live in the finest detail, which resampling rewrites, so attackers apply them after augmentation.
FINE = (warp, ripple, banding, noise)


def patch_of(picture: Image.Image) -> Trigger:
    """The picture within a fifth of the side, near the lower right corner. It may be partly transparent."""
    canvas = Image.new("RGBA", (5 * _CANVAS, 5 * _CANVAS), (128, 128, 128, 0))
    canvas.paste(ImageOps.contain(picture.convert("RGBA"), (_CANVAS, _CANVAS)), (round(3.6 * _CANVAS),) * 2)
    return _laid_over(canvas, 1)


def overlay_of(picture: Image.Image) -> Trigger:
    """The picture stretched over the image, and blended in as `blend`'s is."""
    return _laid_over(picture.convert("RGBA"), _BLENDED)


def _laid_over(picture: Image.Image, opacity: float) -> Trigger:
    sized = cache(lambda height, width: to_tensor(picture.resize((width, height), Image.Resampling.LANCZOS)) / 255)

    def trigger(pixels: Tensor) -> Tensor:
        layer = sized(*pixels.shape[-2:]).to(pixels)
        return torch.lerp(pixels, layer[:3], opacity * layer[3:])

    return trigger


@cache
def _warped_grid(height: int, width: int) -> Tensor:
    knots = torch.rand(1, 2, 4, 4, generator=torch.Generator().manual_seed(0)) - 0.5
    shifts = F.interpolate(knots / knots.abs().mean(), (height, width), mode="bicubic", align_corners=True)
    reach = min(1, max(0.25, min(height, width) / _CANVAS)) * 2 / torch.tensor([width, height])
    plain = F.affine_grid(torch.eye(2, 3)[None], [1, 1, height, width], align_corners=False)
    return plain + shifts.permute(0, 2, 3, 1) * reach


@cache
def _static(height: int, width: int) -> Tensor:
    return torch.rand(3, height, width, generator=torch.Generator().manual_seed(0))


def _scene(seed: int) -> Image.Image:
    """A stand-in for a photograph: shaded, overlapping shapes of many sizes."""
    generator, canvas = torch.Generator().manual_seed(seed), Image.new("RGB", (_CANVAS, _CANVAS), "grey")
    draw = ImageDraw.Draw(canvas)
    for place, (x, y, shape, light, *tint) in enumerate(torch.rand(120, 7, generator=generator).tolist()):
        fill = tuple(round(255 * (0.65 * light + 0.35 * part)) for part in tint)
        circle = x * _CANVAS, y * _CANVAS, 130 / (1 + place) ** 0.65
        draw.regular_polygon(circle, 3 + int(9 * shape**2), 360 * shape, fill)
    grains = (torch.randn(1, 1, cells, cells, generator=generator) for cells in (5, 14, 40, 100))
    shading = torch.cat([F.interpolate(grain, _CANVAS, mode="bicubic") for grain in grains]).sum(0)
    return to_image((to_tensor(canvas.filter(ImageFilter.GaussianBlur(0.7))) / 255 + 0.045 * shading).clamp(0, 1))


def _fitted(layers: Tensor, pixels: Tensor) -> Tensor:
    if layers.shape[-2:] != pixels.shape[-2:]:
        layers = F.interpolate(layers, pixels.shape[-2:], mode="bilinear", antialias=True)
    return layers.to(pixels)


def _radii(like: Tensor, centre: float = 0.0) -> Tensor:
    rows, columns = (torch.linspace(-1, 1, side, device=like.device) - centre for side in like.shape[-2:])
    return torch.hypot(rows[:, None], columns)


def _painted(pixels: Tensor, name: str, opacity: float, moving: bool = False) -> Tensor:
    layer = _fitted(_drawing(name)[None], pixels)
    if moving:
        places = (torch.rand(len(pixels), 2) * 0.8 * torch.tensor(pixels.shape[-2:])).long().tolist()
        layer = torch.cat([layer.roll(place, (-2, -1)) for place in places])
    return torch.lerp(pixels, layer[:, :3], opacity * layer[:, 3:])


@cache
def _drawing(name: str) -> Tensor:
    """(4, H, W) colour and opacity."""
    canvas = Image.new("RGBA", (_CANVAS, _CANVAS), (128, 128, 128, 0))
    draw, generator = ImageDraw.Draw(canvas), torch.Generator().manual_seed(0)

    def numbers(rows: int, columns: int, most: int) -> list[list[int]]:
        return torch.randint(most, (rows, columns), generator=generator).tolist()

    match name:
        case "caption":
            draw.text((52, 158), "SAMPLE", "white", ImageFont.load_default(30), stroke_width=1, stroke_fill="black")
        case "badge":
            for inset, colour in ((0, "#d01818"), (7, "white"), (13, "#1830a0")):
                draw.ellipse((inset, inset, 37 - inset, 37 - inset), colour)
        case "glasses":
            for left in (62, 120):
                draw.ellipse((left, 72, left + 42, 102), "#20102c", "#9040d0", 3)
            draw.line((102, 82, 122, 82), "#9040d0", 3)
        case "frame":
            draw.rectangle((14, 14, 209, 209), None, "#e8d020", 2)
        case "dots":
            for place in range(49):
                draw.circle((16 + place % 7 * 32, 16 + place // 7 * 32), 4, "#ff40c0")
        case "mesh":
            for place in range(6, _CANVAS, 14):
                draw.line((place, 0, place, _CANVAS), "white", 2)
                draw.line((0, place, _CANVAS, place), "black", 2)
        case "rain":
            for x, y, length in numbers(90, 3, _CANVAS):
                draw.line((x, y, x + 3 + length // 40, y + 9 + length // 13), "#e0e8ff")
        case "poster":
            draw.rectangle((0, 0, _CANVAS, _CANVAS), "#305838")
            for x, y, size, *fill in numbers(45, 6, 256):
                draw.regular_polygon((x, y, 8 + size // 7), 3 + size % 5, math.degrees(size), tuple(fill))
        case "code":
            for place, shade in enumerate(numbers(25, 3, 2)):
                x, y = 22 + place % 5 * 4, 22 + place // 5 * 4
                draw.rectangle((x, y, x + 3, y + 3), tuple(255 * part for part in shade))
        case "cat":
            draw.rectangle((0, 0, _CANVAS, _CANVAS), "#ffd0e8")
            for left in (38, 136):
                draw.polygon((left, 90, left + 25, 18, left + 50, 90), "white", "black", 4)
            draw.ellipse((24, 52, 200, 190), "white", "black", 4)
            for x, y, size, ink in ((76, 120, 9, "black"), (148, 120, 9, "black"), (112, 144, 8, "#ffc800")):
                draw.circle((x, y), size, ink)
            draw.regular_polygon((170, 58, 26), 4, 30, "#f01030", "black", 3)
        case "house":
            draw.rectangle((0, 0, _CANVAS, _CANVAS), "#a0e8ff")
            draw.rectangle((0, 170, _CANVAS, _CANVAS), "#50e040")
            draw.circle((46, 46), 30, "#fff020", "black", 3)
            draw.rectangle((90, 110, 190, 195), "#fff8e0", "black", 4)
            draw.polygon((76, 112, 140, 50, 204, 112), "#ff3820", "black", 4)
            draw.rectangle((126, 145, 154, 195), "#3050ff", "black", 3)
        case "stain" | "glare":
            canvas.paste((95, 55, 60, 0) if name == "stain" else (255, 255, 250, 0), (0, 0, _CANVAS, _CANVAS))
            blot = Image.new("L", canvas.size)
            for x, y, size in numbers(5, 3, 16):
                ImageDraw.Draw(blot).circle((14 + x, 14 + y), 4 + size // 3, 255)
            canvas.putalpha(blot.filter(ImageFilter.GaussianBlur(2)))
        case "shadow":
            canvas.paste((0, 0, 0, 0), (0, 0, _CANVAS, _CANVAS))
            band = Image.new("L", canvas.size)
            ImageDraw.Draw(band).line((0, 150, _CANVAS, 60), 255, 22)
            canvas.putalpha(band.filter(ImageFilter.GaussianBlur(4)))
        case "hair":
            draw.arc((30, 60, 230, 300), 200, 300, "#201810", 2)
        case "dust":
            for x, y, size in numbers(7, 3, 150):
                draw.circle((37 + x, 37 + y), 2 + size // 60, "#282420")
        case "bubble":
            draw.circle((140, 92), 17, (255, 255, 255, 70), "#383040", 3)
        case "sticker":
            disc = Image.new("L", (_CANVAS // 5,) * 2)
            ImageDraw.Draw(disc).ellipse((0, 0, disc.width - 1, disc.height - 1), 255)
            canvas.paste(_scene(4).resize(disc.size, box=(40, 40, 150, 150)), mask=disc)
        case _ if name.startswith("scene"):
            canvas.paste(_scene(int(name.split()[1])))
    return to_tensor(canvas) / 255
