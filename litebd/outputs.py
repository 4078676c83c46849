"""Networks wrap their result in tuples and mappings, each library in its own way."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor


def named_outputs(output: Any) -> dict[str, Any]:
    """Those of a tuple are named by position."""
    if isinstance(output, Mapping):
        return {str(name): value for name, value in output.items()}
    return {str(index): value for index, value in enumerate(output if isinstance(output, tuple | list) else [output])}


def main_output(output: Any, name: str | None = None) -> Tensor:
    """The one called `name`, or else `logits`, or else the first."""
    outputs = named_outputs(output)
    main: Tensor = outputs[name] if name else outputs.get("logits", next(iter(outputs.values())))
    return main
