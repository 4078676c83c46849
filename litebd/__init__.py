"""Strip backdoor triggers from the images that an untrusted classifier is asked about."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from litebd.errors import DefenseError, ImageError, LiteBDError

if TYPE_CHECKING:
    from litebd.defense.answers import Answers
    from litebd.defense.calibration import Calibration
    from litebd.defense.defense import Defense
    from litebd.defense.options import Options
    from litebd.defense.witness.names import NameWitness

__all__ = ["Answers", "Calibration", "Defense", "DefenseError", "ImageError", "LiteBDError", "NameWitness", "Options"]
__version__ = "0.4.0"

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reads it once, when it is imported

# Imported on first use: torch takes seconds, and `--help` must not wait.
_MODULES = {
    "Answers": "answers",
    "Calibration": "calibration",
    "Defense": "defense",
    "NameWitness": "witness.names",
    "Options": "options",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(importlib.import_module(f"litebd.defense.{_MODULES[name]}"), name)
