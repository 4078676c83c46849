"""Record a network's kernels as CUDA graphs, since a GPU finishes small ones sooner than Python can launch them."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from litebd.speedups.rewriting import attempt

# From a function with no arguments to its outputs, and a call that fills them again.
type Capture = Callable[[Callable[[], Any]], tuple[Any, Callable[[], None]]]

_MOST_ROWS, _MOST_VALUES = 256, 3 * 2**22  # 64 colour images at 224x224; above that the launches no longer matter


def bucket(rows: int) -> int:
    """The batch size that this many rows are padded to: 1, 4, 8, 16 and so on."""
    return 1 if rows == 1 else max(4, 1 << (rows - 1).bit_length())


class Graphed:
    """A forward pass that is captured when it first meets a bucket. It serves one caller at a time.

    Its inputs are tensors with a row an image, and so is its output, or a record of them that can be indexed.
    If a capture fails, it runs plainly from then on, with a line in the log.
    """

    def __init__(self, name: str, forward: Callable[..., Any], capture: Capture) -> None:
        self.name, self.forward, self._capture = name, forward, capture
        self.enabled = True
        self.graphs: dict[Hashable, tuple[list[Tensor], Any, Callable[[], None]]] = {}

    def __call__(self, *inputs: Tensor) -> Any:
        rows, size = len(inputs[0]), bucket(len(inputs[0]))
        if not self.enabled or not rows or size > _MOST_ROWS or size * inputs[0][0].numel() > _MOST_VALUES:
            return self.forward(*inputs)
        key = size, *((each.shape[1:], each.dtype, each.device) for each in inputs)
        if key not in self.graphs:
            self.enabled = False
            with torch.inference_mode(False), attempt(f"a graph of {self.name} for {size} images"):
                self.graphs[key], self.enabled = self._captured(inputs, size), True
            if not self.enabled:
                return self.forward(*inputs)
        fixed, outputs, replay = self.graphs[key]
        _fill(fixed, inputs)
        replay()
        return outputs[torch.arange(rows, device=inputs[0].device)]  # a copy

    def _captured(self, inputs: Sequence[Tensor], size: int) -> tuple[list[Tensor], Any, Callable[[], None]]:
        fixed = [each.new_empty(size, *each.shape[1:]) for each in inputs]
        _fill(fixed, inputs)
        expected = self.forward(*(each.clone() for each in fixed))  # it also fills the network's caches
        outputs, replay = self._capture(lambda: self.forward(*fixed))
        _fill(fixed, inputs)
        replay()
        found, expected = (each if isinstance(each, Tensor) else vars(each) for each in (outputs, expected))
        torch.testing.assert_close(found, expected, rtol=0.02, atol=0.02, equal_nan=True)
        return fixed, outputs, replay


def _fill(fixed: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
    """The last row is repeated as padding, so that nothing stays from an earlier batch."""
    for target, values in zip(fixed, inputs, strict=True):
        target[: len(values)] = values
        if len(values) < len(target):
            target[len(values) :] = values[-1:]


class CudaGraphs:
    """A `Capture`. Its graphs share their working memory, so copy one's outputs before replaying any other."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream, self._pool = device, torch.cuda.Stream(device), torch.cuda.graph_pool_handle()

    def __call__(self, function: Callable[[], Any]) -> tuple[Any, Callable[[], None]]:
        graph, mode = torch.cuda.CUDAGraph(), torch.cuda.get_sync_debug_mode()
        torch.cuda.synchronize(self._device)
        try:
            # A capture that fails does not restore the stream itself.
            with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
                function()  # the libraries set up their workspaces for this stream
                try:  # a function that reads a value back is refused before it can spoil a capture
                    torch.cuda.set_sync_debug_mode("error")
                    function()
                finally:
                    torch.cuda.set_sync_debug_mode(mode)
                with torch.cuda.graph(graph, pool=self._pool, stream=self._stream, capture_error_mode="thread_local"):
                    outputs = function()
        except Exception:
            self._pool = torch.cuda.graph_pool_handle()  # torch may still count the old one as being captured into
            raise
        finally:
            torch.cuda.synchronize(self._device)
        return outputs, graph.replay
