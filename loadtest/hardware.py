"""Name the machine, and file a result under that name."""

import json
import platform
import re
from pathlib import Path
from typing import Any

import torch

RESULTS = Path("reports")


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{name[1] if name else platform.machine()}, {torch.get_num_threads()} cores"


def save(folder: Path, title: str, device: torch.device, result: dict[str, Any]) -> Path:
    path = folder / f"{title}-{re.sub(r'[^a-z0-9]+', '-', hardware(device).lower())}.json"
    folder.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"hardware": hardware(device), "torch": torch.__version__, **result}, indent=1) + "\n")
    return path
