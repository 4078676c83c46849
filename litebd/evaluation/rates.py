"""Shares with confidence intervals."""

import math
from dataclasses import dataclass

_Z = 1.959964


@dataclass(frozen=True)
class Rate:
    hits: float
    total: int

    @property
    def value(self) -> float:
        return self.hits / self.total

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval."""
        centre = (self.hits + _Z**2 / 2) / (self.total + _Z**2)
        reach = _Z / (self.total + _Z**2) * math.sqrt(self.hits * max(0, 1 - self.value) + _Z**2 / 4)
        return max(0.0, centre - reach), min(1.0, centre + reach)

    def to_json(self) -> dict[str, object]:
        return {"value": self.value, "interval": self.interval, "hits": self.hits, "total": self.total}

    def __str__(self) -> str:
        low, high = self.interval
        return f"{self.value:.3f} ({low:.3f}-{high:.3f})"
