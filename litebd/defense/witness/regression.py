"""A calibration's witness: frozen encoders under a head that is fitted in closed form, and a trained encoder."""

import json
from collections.abc import Mapping, Sequence
from typing import Self

from torch import Tensor, nn

from litebd.defense.witness.encoders import Encoder, EncoderSpec, features_of, logits_of, within
from litebd.defense.witness.head import Head, with_trained
from litebd.defense.witness.opinion import Scales
from litebd.defense.witness.ranking import Ranking
from litebd.defense.witness.witness import Reading, Witness


class RegressionWitness(Witness):
    """Predicts what the classifier says of a clean image, and how unlike the calibration images one is."""

    def __init__(
        self, encoders: Sequence[Encoder], head: Head, scales: Scales, trained: Encoder | None, ranking: Ranking | None
    ) -> None:
        super().__init__()
        self.encoders, self._placed_with_it = list(encoders), nn.ModuleList(encoders)
        self.head, self.scales, self.trained, self.ranking = head, scales, trained, ranking

    def forward(self, pixels: Tensor, first: Tensor) -> Reading:
        predicted, signs = self.head(features_of(self.encoders, pixels))
        trained = logits_of(self.trained, pixels) if self.trained else None
        return self.scales.reading(
            *with_trained(predicted, signs, trained), first, self.ranking(first) if self.ranking else None
        )

    def stored(self) -> tuple[dict[str, Tensor], str]:
        tensors = self.head.state_dict(prefix="head.") | self.scales.state_dict(prefix="scales.")
        tensors |= self.ranking.state_dict(prefix="ranking.") if self.ranking else {}
        encoders = [*self.encoders, *([self.trained] if self.trained else [])]
        tensors |= {f"{i}/{name}": v.clone() for i, each in enumerate(encoders) for name, v in each.weights.items()}
        return tensors, json.dumps([encoder.spec.model_dump() for encoder in encoders])

    @classmethod
    def restored(cls, tensors: Mapping[str, Tensor], description: str) -> Self:
        specs = map(EncoderSpec.parse, json.loads(description))
        encoders = [Encoder(spec, within(f"{index}/", tensors)) for index, spec in enumerate(specs)]
        scales = Scales(**within("scales.", tensors))
        trained = encoders.pop() if len(scales.mix) > 3 else None  # it has a weight after the head's three
        ranking = Ranking(**parts) if (parts := within("ranking.", tensors)) else None
        return cls(encoders, Head.restored(within("head.", tensors)), scales, trained, ranking)
