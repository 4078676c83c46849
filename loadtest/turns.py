"""Time several tasks in turns, so that a drift in the machine's speed falls on them all."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

TURNS = 16


@dataclass
class Task:
    """`seconds` and `results` gain an entry for each batch."""

    function: Callable[[Tensor], Any]
    batches: Sequence[Tensor]
    seconds: list[float] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)


def run_in_turns(*tasks: Task) -> None:
    for task in tasks:
        task.function(task.batches[0].flip(-2))  # warms up on images that are not timed
    for turn in range(TURNS):
        for task in tasks:
            count = len(task.batches)
            for batch in task.batches[count * turn // TURNS : count * (turn + 1) // TURNS]:
                start = time.perf_counter()
                task.results.append(task.function(batch))
                if torch.cuda.is_initialized():
                    torch.cuda.synchronize()
                task.seconds.append(time.perf_counter() - start)
