"""A witness that needs no images, because it knows what the labels' names mean."""

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Self

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional as F

from litebd.defense.evidence.findings import without
from litebd.defense.evidence.judgement import Gates
from litebd.defense.evidence.witnessed import LEAST_CHANCE
from litebd.defense.oracle import labels_of
from litebd.defense.witness.encoders import IMAGENET, Encoder, EncoderSpec, chunks_of
from litebd.defense.witness.reading import Reading
from litebd.defense.witness.siglip import siglip_knowing
from litebd.defense.witness.vocabulary import LEAST_NOUNS, is_imagenet, nouns_among
from litebd.errors import DefenseError

MOST_LABELS = 2000  # each takes a pass through the text tower
_SIDE = 160


class NameWitness:
    """`understood` is (K,) booleans. It has no opinion on an answer of any other label, and never rejects one."""

    def __init__(self, encoder: Encoder, understood: Tensor) -> None:
        assert encoder.label_vectors is not None
        self.encoder, self._known = encoder, (encoder.label_vectors, understood)
        # Words may mean too little to tell the labels apart, so there only a lead clears, and not a lack of doubt.
        self.gates = Gates(screens=1.0 if encoder.spec.origin == IMAGENET else -1.5, probes=3.0)
        self._placed: dict[torch.device, list[Tensor]] = {}

    @classmethod
    def of(cls, labels: Sequence[str]) -> Self | None:
        """For a classifier with these labels, in order; None if they are not understood. It downloads its encoder."""
        if is_imagenet(labels):
            return cls(Encoder.fetch(IMAGENET, _SIDE), torch.ones(len(labels), dtype=torch.bool, device="cpu"))
        if len(labels) <= MOST_LABELS and fmean(nouns := nouns_among(labels)) >= LEAST_NOUNS:
            return cls(siglip_knowing(labels), torch.tensor(nouns, device="cpu"))
        return None

    def read(self, pixels: Tensor, first: Tensor) -> Reading:
        """For (N, C, H, W) pixels in 0-1, and the classifier's (N, 1, ...) first replies."""
        return self.reading(self.meanings(pixels), first)

    def meanings(self, pixels: Tensor) -> Tensor:
        return torch.cat([self.encoder(chunk, texture=False)[0] for chunk in chunks_of(pixels)])

    def reading(self, meanings: Tensor, first: Tensor) -> Reading:
        if meanings.device not in self._placed:
            self._placed[meanings.device] = [each.to(meanings.device) for each in self._known]
        vectors, understood = self._placed[meanings.device]
        if first.is_floating_point() and first.shape[1:] != (1, len(vectors)):
            raise DefenseError(f"the names are for a classifier that chooses one of {len(vectors)} labels")
        logits, label = meanings @ vectors.T, labels_of(first).clamp(0, len(vectors) - 1)
        heard = understood[label]
        # An answer that it does not understand is held level with the best other, so that it rules none out.
        ruled_out = without(label[:, 0], logits)
        logits = torch.where(heard, logits, ruled_out.scatter(1, label, ruled_out.amax(1, keepdim=True)))
        possible = logits.maximum(logits.amax(1, keepdim=True) + math.log(2 * LEAST_CHANCE))
        opinion = torch.where(understood, logits, possible).log_softmax(1)[:, None]
        if not first.is_floating_point():
            opinion = F.pad(opinion, (0, 1), value=-1e4)  # for every label that it does not know
        return Reading(opinion, {"understood": heard.float()})

    def save(self, path: str | Path) -> None:
        tensors = self.encoder.weights() | {"understood": self._known[1]}
        save_file(tensors, path, {"encoder": self.encoder.spec.model_dump_json()})

    @classmethod
    def load(cls, path: str | Path) -> Self:
        with safe_open(path, "pt") as file:
            spec, tensors = EncoderSpec.model_validate_json(file.metadata()["encoder"]), load_file(path)
        understood = tensors.pop("understood").clone()
        return cls(Encoder(spec, tensors), understood)
