"""Take a batch through a rule's rounds, each on fewer images than the last.

A round is a function of a querier and some state, in which no shape depends on a value and nothing is read back.
The host reads once between rounds, to learn which images go on.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, Concatenate, ParamSpec, TypeVar

import torch
from torch import Tensor

from litebd.defense.oracle import chunk_size
from litebd.defense.querier import Querier
from litebd.defense.replays import Replays
from litebd.defense.rows import mapped
from litebd.defense.stopwatch import Stopwatch

Given = ParamSpec("Given")
Found = TypeVar("Found")


@dataclass(frozen=True)
class Rounds:
    """`context` is all else that the rounds depend on. It is false when no image is left."""

    querier: Querier
    replays: Replays | None
    context: Hashable
    rows: Tensor | None = None  # of the querier; None is all
    chosen: Tensor | None = None  # those rows' places in the last round

    def __bool__(self) -> bool:
        return self.rows is None or len(self.rows) > 0

    def where(self, going_on: Tensor) -> Rounds:
        chosen = going_on.nonzero()[:, 0]
        return replace(self, rows=chosen if self.rows is None else self.rows[chosen], chosen=chosen)

    def parts(self) -> list[Rounds]:
        """Of rounds from `where`. Probing more images at once would be no quicker, and each takes much memory."""
        assert self.rows is not None
        assert self.chosen is not None
        most = chunk_size(self.querier.pixels)
        pairs = zip(self.rows.split(most), self.chosen.split(most), strict=True)
        return [replace(self, rows=rows, chosen=chosen) for rows, chosen in pairs if len(rows)]

    def run(
        self, step: Callable[Concatenate[Querier, Given], Found], /, *state: Given.args, **_: Given.kwargs
    ) -> Found:
        """`state` is from the last round. The step gets the chosen rows of it, and a querier of those rows alone."""
        querier = self.querier
        stopwatch = Stopwatch(torch.device("cpu")) if self.replays else querier.stopwatch  # a graph is timed whole

        def alone(given: Any) -> tuple[dict[str, Tensor], Found]:
            part = querier.resumed(given[0], stopwatch)
            found = step(part, *given[1])  # type: ignore[call-arg]
            return part.records(), found

        given = _rows(querier.records() | {"pixels": querier.pixels}, self.rows), _rows(state, self.chosen)
        if self.replays:
            with querier.stopwatch.timing(f"{step.__name__} round"):
                records, found = self.replays(step.__name__, self.context, alone, given)
        else:
            records, found = alone(given)
        querier.absorb(self.rows, records)
        return found  # type: ignore[no-any-return]


def _rows(state: Any, rows: Tensor | None) -> Any:
    return state if rows is None else mapped(lambda values: values[rows], state)
