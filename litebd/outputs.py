"""Networks wrap their result in tuples and mappings, each library in its own way."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor


def main_output(output: Any) -> Tensor:
    """The one called `logits`, or else the first."""
    if isinstance(output, Mapping):
        output = output.get("logits", list(output.values()))
    main: Tensor = output[0] if isinstance(output, tuple | list) else output
    return main
