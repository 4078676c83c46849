"""What an archive records about its classifier."""

from typing import Any, Literal

from litebd.suspect.preprocessing import Preprocessing
from litebd.validation import Validated

Format = Literal["weights", "transformers", "onnx", "torchscript", "export", "python", "module"]
WEIGHTS_FILE = "model.safetensors"
PROGRAM_FILES = {"onnx": "model.onnx", "torchscript": "model.pt", "export": "model.pt2", "module": "module.pt"}
_LATER_FIELDS = {"network": ("pretrained_cfg", "output", "takes_levels"), "preprocessing": ("fit", "padding", "bgr")}


class Network(Validated):
    """How to rebuild the network from the files stored with it.

    `architecture` is `LIBRARY:NAME` for the `weights` format, and `FILE.py:CLASS` for `python`.
    """

    format: Format
    architecture: str | None = None
    arguments: dict[str, Any] = {}  # noqa: RUF012 - pydantic copies defaults
    custom_code: bool = False  # for the `transformers` format
    imports: tuple[str, ...] = ()  # the packages that a `python` model or a pickled `module` needs
    pretrained_cfg: dict[str, Any] | None = None  # with it, timm's own loader reads the weights
    output: str | None = None  # the name or position of the answer among several outputs
    takes_levels: bool = False  # for an `onnx` model with a uint8 input

    @property
    def runs_code(self) -> bool:
        return self.custom_code or self.format in ("torchscript", "export", "python", "module")

    @property
    def packages(self) -> list[str]:
        if self.format == "weights":
            library = str(self.architecture).partition(":")[0]
            return [] if library == "litebd" else [library]
        return {"transformers": ["transformers"], "onnx": ["onnxruntime"]}.get(self.format, list(self.imports))


class ClassifierSpec(Validated):
    network: Network
    preprocessing: Preprocessing

    def described(self) -> dict[str, Any]:
        """Its fields, less the unused ones that format 2 lacked, so that older fingerprints still match."""
        unused = {
            part: {
                name for name in _LATER_FIELDS[part] if getattr(value, name) == type(value).model_fields[name].default
            }
            for part, value in self
        }
        return self.model_dump(mode="json", exclude=unused)
