"""What reading a user's model yields."""

from dataclasses import dataclass, field
from typing import Any

from litebd.suspect.spec import Network


@dataclass(frozen=True)
class Staged:
    """A network whose files are in place, with whatever its source says of its input and classes."""

    network: Network
    preprocessing: dict[str, Any] = field(default_factory=dict)
    labels: list[str] | None = None
