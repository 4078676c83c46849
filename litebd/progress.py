"""Say how far a long job has come, on standard error: a bar on a terminal, and elsewhere a line at a time."""

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from datetime import timedelta
from typing import Self

LINE_SECONDS = 10.0  # between lines, and before the first: a quick job says nothing


class Progress:
    """`with Progress("planting", steps, "step") as done: done.advance()`. To loop, `progress` is shorter."""

    def __init__(self, title: str, total: int | None = None, unit: str = "image") -> None:
        from tqdm import tqdm  # a server need not have it

        self._title, self._total, self._unit = title, total, unit
        self._bar = tqdm(desc=title, total=total, unit=unit, disable=None, leave=False)
        self._count = self._count_said = 0
        self._start = self._said_at = time.monotonic()

    def advance(self, count: int = 1) -> None:
        self._count += count
        self._bar.update(count)
        if self._bar.disable and time.monotonic() - self._said_at >= LINE_SECONDS:
            self._say()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._bar.close()
        if 0 < self._count_said < self._count and not error:
            self._say()

    def _say(self) -> None:
        self._count_said, self._said_at = self._count, time.monotonic()
        seconds, units = self._said_at - self._start, self._unit + ("es" if self._unit.endswith("ch") else "s")
        text = f"{self._count:,}{f' of {self._total:,}' if self._total else ''} {units} in {_clock(seconds)}"
        if self._total and 0 < self._count < self._total:
            text += f", about {_clock(seconds * (self._total / self._count - 1))} left"
        note(f"{self._title}: {text}")


def progress[T](items: Iterable[T], title: str, unit: str = "image", total: int | None = None) -> Iterator[T]:
    with Progress(title, len(items) if isinstance(items, Sized) else total, unit) as done:
        for item in items:
            yield item
            done.advance()


def note(text: str) -> None:
    """A line for the user, which leaves any bar whole."""
    from tqdm import tqdm

    tqdm.write(f"litebd: {text}", sys.stderr)


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
