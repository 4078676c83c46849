"""The device that TorchServe gave this worker."""

import sys

import torch

from litebd.errors import LiteBDError
from litebd.serving.workers import hides_gpus


def assigned_device(gpu: int | None) -> torch.device:
    # TorchServe assigns a GPU even where CUDA_VISIBLE_DEVICES hides them all, and on a Mac it counts the GPU's cores.
    if gpu is None or hides_gpus() or sys.platform == "darwin":
        return torch.device("cpu")
    try:
        return torch.zeros(1, device=torch.device("cuda", gpu)).device
    except (RuntimeError, AssertionError) as error:
        cause = str(error).partition("\n")[0]
        raise LiteBDError(
            f"TorchServe assigned GPU {gpu}, which torch cannot use ({cause}); "
            "to serve on the CPU, set CUDA_VISIBLE_DEVICES=-1"
        ) from error


def exit_if_broken(device: torch.device) -> None:
    """Some CUDA errors fail every later call too. Exiting makes TorchServe start a new worker."""
    try:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
    except RuntimeError as error:
        raise SystemExit(f"litebd: the GPU failed: {error}") from error
