"""Random pictures that are not photos: stickers, posters and screens. They draw from a generator of their own."""

import random
import string
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, ...]


class Artist:
    def __init__(self, seed: int, photos: Sequence[Image.Image]) -> None:
        self._random, self._photos = random.Random(seed), photos

    def sticker(self, side: int) -> Image.Image:
        """RGBA: a pattern within an outline that fills the square."""
        pick, outline = self._random, Image.new("L", (side, side))
        draw, box = ImageDraw.Draw(outline), (0, 0, side - 1, side - 1)
        match pick.choice(("square", "square", "square", "disc", "polygon", "shapes", "word")):
            case "square":
                draw.rectangle(box, 255)
            case "disc":
                draw.ellipse(box, 255)
            case "polygon":
                draw.regular_polygon((side / 2, side / 2, side / 2), pick.randint(3, 8), pick.randrange(360), 255)
            case "shapes":
                for _ in range(4):
                    draw.ellipse(self._box(side, 0.4, 0.9), 255)
            case "word":
                draw.text((0, 0), self._word(2), 255, ImageFont.load_default(0.8 * side), stroke_width=side // 24)
        face = pick.choice(
            (self._plain, self._cells, self._cells, self._petals, self._petals, self.poster, self._cutout)
        )
        return Image.merge("RGBA", (*face(side).split(), outline))

    def overlay(self, side: int) -> Image.Image:
        return self._random.choice((self.poster, self.poster, self._figure, self._figure, self._cells, self._cutout))(
            side
        )

    def poster(self, side: int) -> Image.Image:
        """Flat shapes, lines and words."""
        pick, picture = self._random, self._plain(side)
        draw, ink = ImageDraw.Draw(picture), pick.choice((None, (0, 0, 0), self._colour()))
        for _ in range(int(4 * 10 ** pick.random())):
            box, width = self._box(side, 0.08, 0.6), pick.randint(1, 1 + side // 48)
            match pick.randrange(6):
                case 0 | 1:
                    draw.ellipse(box, self._colour(), ink, width)
                case 2:
                    draw.rectangle(box, self._colour(), ink, width)
                case 3:
                    draw.polygon([box[:2], box[2:], self._box(side, 0, 1)[:2]], self._colour(), ink)
                case 4:
                    draw.line([box[:2], self._box(side, 0, 0.1)[:2]], self._colour(), width)
                case 5:
                    draw.text(box[:2], self._word(6), self._colour(), ImageFont.load_default(4 + (box[2] - box[0]) / 3))
        return picture

    def screen(self, side: int) -> Image.Image:
        """A photo in a window, among bars, buttons and text."""
        pick, paper = self._random, self._random.choice(((255, 255, 255), (240, 240, 240), (30, 30, 34)))
        picture, font = Image.new("RGB", (side, side), paper), ImageFont.load_default(side / pick.uniform(18, 30))
        draw = ImageDraw.Draw(picture)
        draw.rectangle((0, 0, side, side * pick.uniform(0.04, 0.1)), self._colour())
        for line in range(2, 18):
            draw.text((side / 40, line * side / 18), " ".join(map(self._word, [7] * 6)), (128, 128, 128), font)
        for _ in range(pick.randint(0, 3)):
            draw.rounded_rectangle(self._box(side, 0.05, 0.12), side / 60, self._colour())
        left, top, right, bottom = map(int, self._box(side, 0.65, 0.88))
        picture.paste(pick.choice(self._photos).resize((right - left, bottom - top)), (left, top))
        return picture

    def _figure(self, side: int) -> Image.Image:
        """A symmetrical cartoon with dark outlines."""
        pick = self._random
        picture = Image.new("RGB", (side, side), pick.choice(((255, 255, 255), self._colour())))
        draw = ImageDraw.Draw(picture)
        for largest in (0.9, 0.7, *[0.35] * pick.randint(1, 4), *[0.15] * pick.randint(2, 6)):
            (left, top, right, bottom), fill = self._box(side, largest / 2, largest), self._colour()
            for box in ((left, top, right, bottom), (side - right, top, side - left, bottom))[: pick.randint(1, 2)]:
                draw.ellipse(box, fill, (0, 0, 0), pick.randint(1, 1 + side // 40))
        return picture

    def _plain(self, side: int) -> Image.Image:
        return Image.new("RGB", (side, side), self._colour())

    def _cells(self, side: int) -> Image.Image:
        pick, cells = self._random, round(2 * 7 ** self._random.random())
        palette = pick.choice(([(0, 0, 0), (255, 255, 255)], [self._colour() for _ in range(pick.choice((2, 20)))]))
        checked, picture = pick.random() < 0.35, Image.new("RGB", (cells, cells))
        places = (row + column for row in range(cells) for column in range(cells))
        picture.putdata([palette[place % 2] if checked else pick.choice(palette) for place in places])
        return picture.resize((side, side), Image.Resampling.NEAREST)

    def _petals(self, side: int) -> Image.Image:
        """Rings or rays about the centre."""
        pick, picture = self._random, self._plain(side)
        draw, steps, rays = ImageDraw.Draw(picture), pick.randint(2, 8), pick.random() < 0.4
        for step in range(1, steps):
            inset = step * side / steps / 2
            if rays:
                draw.pieslice((-side, -side, 2 * side, 2 * side), 360 * step / steps, 360, self._colour())
            else:
                draw.ellipse((inset, inset, side - inset, side - inset), self._colour())
        return picture

    def _cutout(self, side: int) -> Image.Image:
        photo = self._random.choice(self._photos)
        return photo.resize((side, side), box=self._box(min(photo.size), 0.5, 1))

    def _box(self, side: int, least: float, most: float) -> tuple[float, float, float, float]:
        width, height = (side * self._random.uniform(least, most) for _ in range(2))
        left, top = self._random.uniform(0, side - width), self._random.uniform(0, side - height)
        return left, top, left + width, top + height

    def _colour(self) -> Colour:
        if self._random.random() < 0.25:
            return (self._random.choice((0, 255, 255, self._random.randrange(256))),) * 3
        return tuple(min(255, max(0, self._random.randrange(-100, 355))) for _ in range(3))

    def _word(self, longest: int) -> str:
        return "".join(self._random.choices(string.ascii_letters, k=self._random.randint(1, longest)))
