"""Record a function's kernels once as a CUDA graph, and then launch them all in one call."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
# From a function with no arguments to its outputs, and a call that fills them again.
Capture = Callable[[Callable[[], Any]], tuple[Any, Callable[[], None]]]


class Rehearsal(TorchDispatchMode):
    """Watches operations on any device for what a graph cannot hold."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.operations = 0
        self.reads: list[str] = []  # operations that make the host wait for a value
        self.uploads: list[str] = []
        self.borrowed: list[Tensor] = []  # made earlier; a graph holds their addresses, so they must outlive it
        self._known: set[int] = set()

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        inputs, outputs = _tensors((args, kwargs)), _tensors(result)
        self.operations += not function.is_view
        crosses = len({each.device for each in inputs + outputs if each.ndim and each.numel()}) > 1
        if _needs_values(function, inputs) or (crosses and all(each.is_cpu for each in outputs)):
            self.reads.append(str(function))
        elif crosses or (function is aten.lift_fresh.default and result.ndim):
            self.uploads.append(str(function))
        self.borrowed += [each for each in inputs if each.untyped_storage().data_ptr() not in self._known]
        self._known.update(each.untyped_storage().data_ptr() for each in inputs + outputs)
        return result


def _tensors(values: Any) -> list[Tensor]:
    return [each for each in tree_leaves(values) if isinstance(each, Tensor) and each.layout == torch.strided]


def _needs_values(function: Any, inputs: list[Tensor]) -> bool:
    if function is aten.index.Tensor:
        return any(index.dtype == torch.bool for index in inputs[1:])
    return bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(function.tags))


class CudaGraphs:
    """A `Capture`. Its graphs share their working memory, so copy one's outputs before replaying any other."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream, self._pool = device, torch.cuda.Stream(device), torch.cuda.graph_pool_handle()

    def __call__(self, function: Callable[[], Any]) -> tuple[Any, Callable[[], None]]:
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize(self._device)
        try:
            # A capture that fails does not restore the stream itself.
            with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
                function()  # the libraries set up their workspaces for this stream
                with torch.cuda.graph(graph, pool=self._pool, stream=self._stream, capture_error_mode="thread_local"):
                    outputs = function()
        except Exception:
            self._pool = torch.cuda.graph_pool_handle()  # torch may still count the old one as being captured into
            raise
        finally:
            torch.cuda.synchronize(self._device)
        return outputs, graph.replay
