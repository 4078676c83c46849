"""What a user names as the model, and what reading it yields."""

from dataclasses import dataclass, field
from typing import Any

from litebd.suspect.spec import Network


@dataclass(frozen=True)
class Source:
    """A file, a folder or a hub name. `architecture` is a timm or torchvision name, or `FILE.py[:CLASS]`."""

    location: str
    architecture: str | None = None
    trusted: bool = False
    size: tuple[int, int] | None = None
    output: str | None = None  # which of several is the answer
    needs_labels: bool = True
    weights: str | None = None  # which of a checkpoint's sets


@dataclass(frozen=True)
class Staged:
    """A network whose files are in place, with whatever its source says of itself."""

    network: Network
    preprocessing: dict[str, Any] = field(default_factory=dict)
    labels: list[str] | None = None
    problem_type: str | None = None  # in Transformers' words
    origin: str | None = None  # NAME@COMMIT on the hub
    version: str | None = None
    input_problem: str = "the model does not say how its input is prepared"
