"""Work on every tensor in a rule's state at once. Each has a row an image."""

import copy
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any, TypeVar

from torch import Tensor

from litebd.defense.probes.table import Probe
from litebd.defense.probes.views import Views

State = TypeVar("State")


def mapped[State](change: Callable[[Tensor], Tensor], state: State) -> State:
    """A copy with each tensor changed, in any nest of tuples, dictionaries, dataclasses and views."""
    result: Any = state
    if isinstance(state, Tensor):
        result = change(state)
    elif isinstance(state, tuple):
        result = tuple(mapped(change, each) for each in state)
    elif isinstance(state, dict):
        result = {name: mapped(change, each) for name, each in state.items()}
    elif isinstance(state, Views) or (is_dataclass(state) and not isinstance(state, Probe)):
        result = copy.copy(state)
        vars(result).update(mapped(change, vars(state)))
    return result  # type: ignore[no-any-return]


def tensors_of(state: Any) -> list[Tensor]:
    found: list[Tensor] = []

    def note(values: Tensor) -> Tensor:
        found.append(values)
        return values

    mapped(note, state)
    return found
