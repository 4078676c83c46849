"""Replay a rule's rounds from graphs, since a GPU finishes their small kernels sooner than Python can launch them."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from litebd.defense.rows import mapped, tensors_of
from litebd.speedups.graphs import Capture, Rehearsal
from litebd.speedups.rewriting import attempt

_MOST_VALUES = 3 * 2**22  # 64 colour images at 224x224; above that the launches no longer matter, and memory does


def bucket(rows: int) -> int:
    """The batch size that this many rows are padded to: 1, 4, 8, 16 and so on."""
    return 1 if rows == 1 else max(4, 1 << (rows - 1).bit_length())


@dataclass(frozen=True)
class _Graph:
    inputs: list[Tensor]
    outputs: Any
    replay: Callable[[], None]
    borrowed: list[Tensor]

    def __call__(self, given: list[Tensor]) -> Any:
        """The last row is repeated as padding, so that nothing stays from an earlier batch."""
        rows = len(given[0])
        for fixed, values in zip(self.inputs, given, strict=True):
            fixed[:rows] = values
            if rows < len(fixed):
                fixed[rows:] = values[-1:]
        self.replay()
        return mapped(lambda values: values[:rows].clone(), self.outputs)


class Replays:
    """Captures a round when it first meets a bucket. One that cannot be captured runs plainly, with a line in the log.

    It serves one caller at a time.
    """

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self.graphs: dict[Hashable, _Graph | None] = {}

    def __call__(self, name: str, context: Hashable, function: Callable[[Any], Any], state: Any) -> Any:
        """`function(state)`, which may depend on nothing else but `name` and `context`. It may change `state`."""
        given = tensors_of(state)
        size = bucket(len(given[0]))
        if size * max(values[0].numel() for values in given) > _MOST_VALUES:
            return function(state)
        key = name, context, size, *((values.shape[1:], values.dtype, values.device) for values in given)
        if key not in self.graphs:
            self.graphs[key] = None
            with attempt(f"a graph of the {name} round for {size} images"):
                self.graphs[key] = self._captured(function, state, size)
        return graph(given) if (graph := self.graphs[key]) else function(state)

    def _captured(self, function: Callable[[Any], Any], state: Any, size: int) -> _Graph:
        def padded() -> Any:
            return mapped(lambda values: values[torch.arange(size, device=values.device) % len(values)], state)

        expected, spare, fixed = tensors_of(function(padded())), padded(), padded()  # the first call fills the caches
        with Rehearsal() as rehearsal:
            function(spare)
        if crossings := rehearsal.reads + rehearsal.uploads:
            raise ValueError(f"it waits for the host in {crossings[0]}")
        # Fresh objects around the same tensors, or the views would remember their images from one call to the next.
        outputs, replay = self._capture(lambda: function(mapped(lambda values: values, fixed)))
        own = {values.untyped_storage().data_ptr() for values in tensors_of(spare)}
        borrowed = [values for values in rehearsal.borrowed if values.untyped_storage().data_ptr() not in own]
        graph = _Graph(tensors_of(fixed), outputs, replay, borrowed)
        torch.testing.assert_close(tensors_of(graph(tensors_of(padded()))), expected, rtol=0.01, atol=0.01)
        return graph
