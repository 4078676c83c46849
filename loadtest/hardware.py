"""File a result under the machine's name."""

import json
import re
from pathlib import Path
from typing import Any

import torch

from litebd.lab.experiments.timing import hardware

RESULTS = Path("reports")


def save(folder: Path, title: str, device: torch.device, result: dict[str, Any]) -> Path:
    path = folder / f"{title}-{re.sub(r'[^a-z0-9]+', '-', hardware(device).lower())}.json"
    folder.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"hardware": hardware(device), "torch": torch.__version__, **result}, indent=1) + "\n")
    return path
