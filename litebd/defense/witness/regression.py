"""A witness whose encoders are frozen, and whose head is fitted in closed form."""

import json
from collections.abc import Mapping, Sequence
from typing import Self

from torch import Tensor, nn

from litebd.defense.witness.encoders import Encoder, EncoderSpec, features_of, within
from litebd.defense.witness.head import Head
from litebd.defense.witness.opinion import Scales
from litebd.defense.witness.witness import Reading, Witness


class RegressionWitness(Witness):
    """Predicts what the classifier says of a clean image, and how unlike the calibration images one is."""

    def __init__(self, encoders: Sequence[Encoder], head: Head, scales: Scales) -> None:
        super().__init__()
        self.encoders, self._placed_with_it = list(encoders), nn.ModuleList(encoders)
        self.head, self.scales = head, scales

    def forward(self, pixels: Tensor, first: Tensor) -> Reading:
        predicted, signs = self.head(features_of(self.encoders, pixels))
        return self.scales.reading(predicted, signs, first)

    def stored(self) -> tuple[dict[str, Tensor], str]:
        tensors = self.head.state_dict(prefix="head.") | self.scales.state_dict(prefix="scales.")
        tensors |= {f"{i}/{name}": v for i, each in enumerate(self.encoders) for name, v in each.weights.items()}
        return tensors, json.dumps([encoder.spec.model_dump() for encoder in self.encoders])

    @classmethod
    def restored(cls, tensors: Mapping[str, Tensor], description: str) -> Self:
        specs = map(EncoderSpec.parse, json.loads(description))
        encoders = [Encoder(spec, within(f"{index}/", tensors)) for index, spec in enumerate(specs)]
        return cls(encoders, Head.restored(within("head.", tensors)), Scales(**within("scales.", tensors)))
