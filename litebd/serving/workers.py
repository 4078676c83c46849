"""How many workers suit this machine."""

import os
import subprocess
from contextlib import suppress

import psutil

_CORES_A_WORKER = 4
_MOST_A_GPU = 4  # they take turns on it, and each holds its own copy of the networks


def usual_workers() -> int:
    """One on a CPU. A GPU outruns one worker's decoding, so each gets a worker for every four of its cores."""
    if not (gpus := _gpus()):
        return 1
    return gpus * max(1, min(_MOST_A_GPU, (psutil.cpu_count(logical=False) or 1) // gpus // _CORES_A_WORKER))


def hides_gpus() -> bool:
    """As CUDA reads the variable."""
    return os.environ.get("CUDA_VISIBLE_DEVICES", "all")[:1] in ("", "-")


def _gpus() -> int:
    """Without the seconds that importing torch takes."""
    if hides_gpus():
        return 0
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return len([*filter(None, visible.split(","))])
    with suppress(OSError, subprocess.SubprocessError):
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=True, timeout=30).stdout
        return sum(line.startswith("GPU ") for line in listing.splitlines())
    return 0
