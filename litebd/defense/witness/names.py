"""A witness that needs no images, because it knows what the labels' names mean."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Self

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional as F

from litebd.defense.classifier import labels_of
from litebd.defense.findings import without
from litebd.defense.witness.encoders import IMAGENET, Encoder, EncoderSpec, chunks_of
from litebd.defense.witness.siglip import siglip_knowing
from litebd.defense.witness.vocabulary import LEAST_NOUNS, is_imagenet, nouns_among
from litebd.defense.witness.witness import Reading, Witness
from litebd.errors import DefenseError

MOST_LABELS = 2000  # each takes a pass through the text tower
_SIDE = 160
_POSSIBLE = 0.04  # of the likeliest label's chance, for a label that it does not understand: too much to be rejected


class NameWitness(Witness):
    """`understood` is (K,) booleans. It has no opinion on an answer of any other label, and never rejects one."""

    def __init__(self, encoder: Encoder, understood: Tensor) -> None:
        super().__init__()
        self.encoder, self.understood = encoder, nn.Buffer(understood)

    @classmethod
    def of(cls, labels: Sequence[str]) -> Self | None:
        """For a classifier with these labels, in order; None if they are not understood. It downloads its encoder."""
        if is_imagenet(labels):
            return cls(Encoder.fetch(IMAGENET, _SIDE), torch.ones(len(labels), dtype=torch.bool, device="cpu"))
        if len(labels) <= MOST_LABELS and fmean(nouns := nouns_among(labels)) >= LEAST_NOUNS:
            return cls(siglip_knowing(labels), torch.tensor(nouns, device="cpu"))
        return None

    def forward(self, pixels: Tensor, first: Tensor) -> Reading:
        return self.reading(self.summaries(pixels), first)

    def summaries(self, pixels: Tensor) -> Tensor:
        return torch.cat([self.encoder(chunk, texture=False)[0] for chunk in chunks_of(pixels)])

    def reading(self, summaries: Tensor, first: Tensor) -> Reading:
        vectors, understood = self.encoder.label_vectors, self.understood
        assert vectors is not None
        if first.is_floating_point() and first.shape[1:] != (1, len(vectors)):
            raise DefenseError(f"the names are for a classifier that chooses one of {len(vectors)} labels")
        logits, label = summaries @ vectors.T, labels_of(first).clamp(0, len(vectors) - 1)
        heard = understood[label]
        # An answer that it does not understand is held level with the best other, so that it rules none out.
        ruled_out = without(label[:, 0], logits)
        logits = torch.where(heard, logits, ruled_out.scatter(1, label, ruled_out.amax(1, keepdim=True)))
        possible = logits.maximum(logits.amax(1, keepdim=True) + math.log(_POSSIBLE))
        opinion = torch.where(understood, logits, possible).log_softmax(1)[:, None]
        if not first.is_floating_point():
            opinion = F.pad(opinion, (0, 1), value=-1e4)  # for every label that it does not know
        return Reading(opinion, {"understood": heard.float()})

    def stored(self) -> tuple[dict[str, Tensor], str]:
        return self.encoder.weights | {"understood": self.understood.cpu()}, self.encoder.spec.model_dump_json()

    @classmethod
    def restored(cls, tensors: Mapping[str, Tensor], description: str) -> Self:
        weights = {name: values.clone() for name, values in tensors.items()}
        understood = weights.pop("understood")
        return cls(Encoder(EncoderSpec.model_validate_json(description), weights), understood)

    def save(self, path: str | Path) -> None:
        tensors, description = self.stored()
        save_file(tensors, path, {"encoder": description})

    @classmethod
    def load(cls, path: str | Path) -> Self:
        with safe_open(path, "pt") as file:
            return cls.restored(load_file(path), file.metadata()["encoder"])
