"""What an archive records about its classifier."""

from typing import Any, Literal

from litebd.suspect.preprocessing import Preprocessing
from litebd.validation import Validated

Format = Literal["weights", "transformers", "onnx", "torchscript", "export", "python"]
WEIGHTS_FILE = "model.safetensors"
PROGRAM_FILES = {"onnx": "model.onnx", "torchscript": "model.pt", "export": "model.pt2"}


class Network(Validated):
    """How to rebuild the network from the files stored with it.

    `architecture` is `LIBRARY:NAME` for the `weights` format, and `FILE.py:CLASS` for `python`.
    """

    format: Format
    architecture: str | None = None
    arguments: dict[str, Any] = {}  # noqa: RUF012 - pydantic copies defaults
    custom_code: bool = False  # for the `transformers` format
    imports: tuple[str, ...] = ()  # the packages that a `python` model needs

    @property
    def runs_code(self) -> bool:
        return self.custom_code or self.format in ("torchscript", "export", "python")

    @property
    def packages(self) -> list[str]:
        if self.format == "weights":
            library = str(self.architecture).partition(":")[0]
            return [] if library == "litebd" else [library]
        return {"transformers": ["transformers"], "onnx": ["onnxruntime"]}.get(self.format, list(self.imports))


class ClassifierSpec(Validated):
    network: Network
    preprocessing: Preprocessing
