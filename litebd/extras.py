"""Optional packages, and the command that installs each."""

import importlib
import sys
from typing import Any

from litebd.errors import LiteBDError

EXTRAS = {
    "onnx": "onnx",
    "onnxruntime": "onnx",
    "matplotlib": "lab",
    "art": "lab",
    "cv2": "lab",
    "diffusers": "lab",
}
_DISTRIBUTIONS = {"art": "adversarial-robustness-toolbox", "cv2": "opencv-python-headless"}


def require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing(error) from error


def missing(error: ModuleNotFoundError) -> LiteBDError:
    package = str(error.name).partition(".")[0]
    if package not in EXTRAS:
        return LiteBDError(f"the Python package {package} is needed and is not installed")
    if EXTRAS[package] == "onnx" and sys.version_info >= (3, 15):
        return LiteBDError(
            "ONNX Runtime is needed, and 1.32 has no build for this Python: "
            "with Python 3.14, run `pip install '.[onnx]'` in litebd's checkout"
        )
    return LiteBDError(
        f"{package} is needed: run `pip install {_DISTRIBUTIONS.get(package, package)}`, "
        f"or `pip install '.[{EXTRAS[package]}]'` in litebd's checkout"
    )
