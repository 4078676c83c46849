"""The settings that shape the defense."""

import secrets
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, field_validator

from litebd.validation import Validated

if TYPE_CHECKING:
    from torch import Tensor

Fraction = Annotated[float, Field(gt=0, lt=1)]
Enhancement = Literal["unsharp", "bilateral", "none"]
Outputs = Literal["auto", "logits", "probabilities", "labels", "multi-logits", "multi-probabilities"]


class Options(Validated):
    rule: Literal["guarded", "paper", "none"] = "guarded"
    upscaler: str = "compact"
    detector: str = "compact"
    repairer: str = "compact"
    witness: str = Field("auto", min_length=1)
    scale: tuple[Fraction, Fraction] = (0.5, 0.62)
    bands: int = Field(50, ge=1, le=200)
    enhance: Enhancement = "unsharp"
    seed: str = Field(default_factory=lambda: secrets.token_hex(16), repr=False, min_length=1)
    outputs: Outputs = "auto"
    false_alarms: Annotated[float, Field(gt=0, le=0.5)] | Literal["auto"] = "auto"
    grey_traffic: bool = False

    def scales(self, draws: Tensor) -> Tensor:
        """Stage 1's scale for each draw in [0, 1)."""
        return self.scale[0] + (self.scale[1] - self.scale[0]) * draws

    @field_validator("seed", "upscaler", "detector", "repairer", "witness", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        return value if value is None else str(value)

    @field_validator("scale", mode="before")
    @classmethod
    def _as_range(cls, value: Any) -> Any:
        if isinstance(value, str | float | int):
            bounds = str(value).strip("[]() ").split(",")
            return bounds * 2 if len(bounds) == 1 else bounds
        return value

    @field_validator("scale")
    @classmethod
    def _ordered(cls, value: tuple[float, float]) -> tuple[float, float]:
        if value[0] > value[1]:
            raise ValueError("give the smaller scale first")
        return value
