"""What the witness says of some images."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Reading:
    opinion: Tensor  # (N, H, K): the log-probability that the classifier would give each label, were the image clean
    signs: dict[str, Tensor]  # (N, 1) or (N, H): how the image compares with the calibration images

    def __getitem__(self, rows: Tensor) -> Reading:
        return Reading(self.opinion[rows], {name: values[rows] for name, values in self.signs.items()})
