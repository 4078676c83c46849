"""What every kind of witness does. `kinds.py` lists those that can be stored."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from torch import Tensor, nn


@dataclass(frozen=True)
class Reading:
    """A policy may weigh any of the `signs`. Those called "odd ..." are in deviations, and give `Answers.oddness`."""

    opinion: Tensor  # (N, H, K): the log-probability that the classifier would give each label, were the image clean
    signs: dict[str, Tensor]  # (N, 1) or (N, H)

    def __getitem__(self, rows: Tensor) -> Reading:
        return Reading(self.opinion[rows], {name: values[rows] for name, values in self.signs.items()})


class Witness(nn.Module, ABC):
    @abstractmethod
    def forward(self, pixels: Tensor, first: Tensor) -> Reading:
        """For (N, C, H, W) pixels in 0-1, and the classifier's first (N, H, K) log-probabilities or (N, H) labels.

        With labels only, the opinion has a last choice that stands for every label that it does not know.
        """

    @abstractmethod
    def stored(self) -> tuple[dict[str, Tensor], str]:
        """Its tensors and a description, for `restored`."""

    @classmethod
    @abstractmethod
    def restored(cls, tensors: Mapping[str, Tensor], description: str) -> Self:
        """It downloads nothing."""
