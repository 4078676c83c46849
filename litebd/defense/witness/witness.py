"""A fitted witness, and how it is stored."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, get_type_hints

import torch
from torch import Tensor

from litebd.defense.witness.encoders import Encoder, EncoderSpec, features_of, within
from litebd.defense.witness.head import Head
from litebd.defense.witness.opinion import Scales
from litebd.defense.witness.reading import Reading


class Witness:
    """Predicts what the classifier says of a clean image, and how unlike the calibration images one is."""

    def __init__(self, encoders: list[Encoder], head: Head, scales: Scales) -> None:
        self.encoders = encoders
        self._stored = _flattened(_Fitted(head, scales))
        self._placed: dict[torch.device, _Fitted] = {}

    def read(self, pixels: Tensor, first: Tensor) -> Reading:
        """For (N, C, H, W) pixels in 0-1, and the classifier's (N, H, ...) first replies."""
        if pixels.device not in self._placed:
            self._placed[pixels.device] = _rebuilt(_Fitted, {k: v.to(pixels.device) for k, v in self._stored.items()})
        fitted = self._placed[pixels.device]
        return fitted.scales.reading(*fitted.head(features_of(self.encoders, pixels)), first)

    def stored(self) -> tuple[dict[str, Tensor], str]:
        """Its tensors and a description, for `restored`."""
        weights = {f"{i}/{name}": v for i, encoder in enumerate(self.encoders) for name, v in encoder.weights().items()}
        return self._stored | weights, json.dumps([encoder.spec.model_dump() for encoder in self.encoders])

    @staticmethod
    def restored(tensors: Mapping[str, Tensor], description: str) -> Witness:
        specs = map(EncoderSpec.parse, json.loads(description))
        fitted = _rebuilt(_Fitted, tensors)
        encoders = [Encoder(spec, within(f"{index}/", tensors)) for index, spec in enumerate(specs)]
        return Witness(encoders, fitted.head, fitted.scales)


@dataclass(frozen=True)
class _Fitted:
    head: Head
    scales: Scales


def _flattened(record: Any, prefix: str = "") -> dict[str, Tensor]:
    if not is_dataclass(record):
        return {prefix[:-1]: record.cpu().contiguous()}
    parts = (_flattened(getattr(record, field.name), f"{prefix}{field.name}.") for field in fields(record))
    return {name: value for part in parts for name, value in part.items()}


def _rebuilt(kind: Any, tensors: Mapping[str, Tensor]) -> Any:
    parts = get_type_hints(kind).items()
    return kind(**{n: tensors[n] if part is Tensor else _rebuilt(part, within(f"{n}.", tensors)) for n, part in parts})
