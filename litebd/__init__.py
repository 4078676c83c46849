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
    from litebd.serving.loading import DefendedModel, Result, load

__all__ = [
    "Answers",
    "Calibration",
    "DefendedModel",
    "Defense",
    "DefenseError",
    "ImageError",
    "LiteBDError",
    "NameWitness",
    "Options",
    "Result",
    "load",
]
__version__ = "0.4.0"

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reads it once, when it is imported

# Imported on first use: torch takes seconds, and `--help` must not wait.
_MODULES = {
    "Answers": "defense.answers",
    "Calibration": "defense.calibration",
    "Defense": "defense.defense",
    "NameWitness": "defense.witness.names",
    "Options": "defense.options",
    "Result": "serving.loading",
    "DefendedModel": "serving.loading",
    "load": "serving.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(importlib.import_module(f"litebd.{_MODULES[name]}"), name)
