"""Time a batch's steps without making a GPU wait."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


class Stopwatch:
    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
        self._spans: list[tuple[tuple[str, ...], Any, Any]] = []

    @contextmanager
    def timing(self, *steps: str) -> Iterator[None]:
        """Several steps share the time equally."""
        start = self._now()
        yield
        self._spans.append((steps, start, self._now()))

    def seconds(self) -> dict[str, float]:
        if self._stream is not None:
            self._stream.synchronize()
        totals: dict[str, float] = defaultdict(float)
        for steps, start, end in self._spans:
            elapsed = end - start if self._stream is None else start.elapsed_time(end) / 1e3
            for step in steps:
                totals[step] += elapsed / len(steps)
        return dict(totals)

    def _now(self) -> Any:
        if self._stream is None:
            return time.perf_counter()
        return self._stream.record_event(torch.cuda.Event(enable_timing=True))
