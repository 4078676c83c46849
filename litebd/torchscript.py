"""All that touches TorchScript. torch 2.16 has no public way to load or freeze it, and private ones may go too."""

import warnings
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import torch
from torch import nn

from litebd.errors import LiteBDError


def load_script(path: Path, device: torch.device) -> nn.Module:
    """This runs the file's program."""
    try:
        from torch.jit._serialization import load
    except ImportError:
        raise LiteBDError(
            f"torch {torch.__version__} cannot load TorchScript; run `pip install 'torch==2.16.*'`, "
            "or build the archive from the model's weights or an ONNX export"
        ) from None
    with warnings.catch_warnings(action="ignore"):
        script: nn.Module = load(path, device)  # type: ignore[no-untyped-call, unused-ignore]
    return script.float().eval()


def is_script(network: nn.Module) -> bool:
    return type(network).__module__.startswith("torch.jit")


def frozen(script: nn.Module) -> nn.Module:
    """With its batch norms folded. The caller goes without if this raises."""
    from torch.jit._freeze import freeze

    result: nn.Module = freeze(script)
    return result


def without_profiling() -> AbstractContextManager[None]:
    """TorchScript would otherwise stall on each new shape."""
    switch = getattr(getattr(torch, "jit", None), "optimized_execution", None)
    return switch(False) if switch else nullcontext()
