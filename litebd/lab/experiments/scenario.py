"""One victim with the images that every defense is scored on."""

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import torch
from torch import Tensor

from litebd.defense.calibration import Calibration
from litebd.defense.classifier import BlackBox
from litebd.defense.defense import Defense
from litebd.defense.probes.upscalers import Upscaler, load_upscaler
from litebd.defense.witness.encoders import AUTO, Encoder
from litebd.defense.witness.names import NameWitness
from litebd.lab.experiments import diffusion
from litebd.lab.experiments.memo import Memo
from litebd.lab.victims.attacks import LARGE, PLANTED, TARGET
from litebd.lab.victims.datasets import PHOTOS, Split, imagenet_labels
from litebd.lab.victims.oddities import as_seen_by
from litebd.lab.victims.store import VictimId, VictimStore
from litebd.speedups.rewriting import for_inference

CALIBRATION_IMAGES = 600


@dataclass(frozen=True)
class Protocol:
    """How many images a cell takes, and where the paper's two upscalers are."""

    clean: int = 2000
    triggered: int = 500
    slow: int = 200
    diffused: int = 20
    realesrgan: str = "realesrgan"
    swinir: str = "swinir"

    def counts(self, sample: str) -> tuple[int, int]:
        """The clean and the triggered images in each kind of sample."""
        return {
            "full": (self.clean, self.triggered),
            "slow": (self.slow, self.slow),
            "brief": (-(-self.slow // 2),) * 2,
            "triggered": (0, self.slow),
            "diffused": (self.diffused * 5 // 2, self.diffused),
            "retries": (0, max(1, self.triggered // 10)),
        }[sample]


class Scenario:
    """Runs every defense as a user would, which is what a timing needs."""

    def __init__(self, store: VictimStore, which: VictimId, protocol: Protocol) -> None:
        self.store, self.which, self.protocol = store, which, protocol
        self.victim, self.dataset = store.victim(which), store.dataset(which.dataset)
        self.classifier = for_inference(self.victim.network, self.dataset.report.pixels[:1].to(store.device) / 255)
        self._calibrations: dict[str, Calibration] = {}

    @property
    def black_box(self) -> BlackBox:
        return BlackBox(self.classifier, "logits")

    def clean(self) -> tuple[Split, Tensor]:
        """The report split with each image's target. It is shuffled, so any first part is a random sample."""
        split, attack = as_seen_by(self.which.attack, self.dataset.report), self.victim.attack
        if attack is None:
            return split, torch.full_like(split.labels, TARGET)
        return split, attack.targets(split.labels, self.dataset.classes)

    @torch.no_grad()
    def triggered(self, trigger: str) -> tuple[Split, Tensor]:
        """Triggered copies of the images that are not of their target's class."""
        attack = LARGE[trigger] if self.which.attack in PLANTED else self.victim.attack
        assert attack is not None
        split, targets = self.clean()
        most = max(self.protocol.triggered, self.protocol.slow, self.protocol.diffused)
        rows = (targets != split.labels).nonzero()[:most, 0]
        torch.manual_seed(0)
        pixels = attack.apply(split.pixels[rows].to(self.store.device) / 255)
        return Split((pixels * 255).round().byte().cpu(), split.labels[rows]), targets[rows]

    def upscaler(self, name: str) -> Upscaler:
        return _loaded(self._weights(name))

    def diffused(self, method: str, pixels: Tensor) -> Tensor:
        return diffusion.purify(method, pixels)

    def defense(self, upscaler: Upscaler | str = "compact", seed: str = "report", **options: Any) -> Defense:
        names = NameWitness.of(imagenet_labels()) if self.which.dataset == PHOTOS else None
        defense = Defense(self.classifier, device=self.store.device, names=names, seed=seed, **options)
        defense.upscaler = self.upscaler(upscaler) if isinstance(upscaler, str) else upscaler
        return defense

    def calibrated(self, **options: Any) -> Defense:
        """Calibrated on other images, under another seed."""
        if (key := repr(options)) not in self._calibrations:
            clean = self.dataset.calibration.pixels[:CALIBRATION_IMAGES]
            encoders = None if options.get("witness") == "none" else self.encoders(clean.shape[-1])
            self._calibrations[key] = self.defense(seed="calibration", **options).calibrate(clean, None, encoders)
        return self.defense(calibration=self._calibrations[key], **options)

    def encoders(self, side: int) -> list[Encoder]:
        return [Encoder.fetch(name, side) for name in AUTO]

    def _weights(self, upscaler: str) -> str:
        return {"realesrgan": self.protocol.realesrgan, "swinir": self.protocol.swinir}.get(upscaler, upscaler)


class RememberingScenario(Scenario):
    """Defenses that ask a network the same question pay for it once."""

    def __init__(self, store: VictimStore, which: VictimId, protocol: Protocol) -> None:
        super().__init__(store, which, protocol)
        self.classifier = Memo(self.classifier)
        self._compact = _remembering.__wrapped__("compact")  # its many outputs go when this victim does

    def upscaler(self, name: str) -> Upscaler:
        return self._compact if name == "compact" else _remembering(self._weights(name))

    def encoders(self, side: int) -> list[Encoder]:
        return _remembering_encoders(self.which.dataset, side)

    def diffused(self, method: str, pixels: Tensor) -> Tensor:
        return diffusion.stored(self.store.folder / "diffusion", method, pixels)


_loaded = cache(load_upscaler)


@cache
def _remembering(weights: str) -> Upscaler:
    upscaler = load_upscaler(weights)
    upscaler.network = Memo(upscaler.network)
    return upscaler


@lru_cache(maxsize=1)
def _remembering_encoders(_dataset: str, side: int) -> list[Encoder]:
    """A data set's victims all meet the same clean images."""
    encoders = [Encoder.fetch(name, side) for name in AUTO]
    for encoder in encoders:
        encoder.forward = Memo(encoder.forward).forward  # type: ignore[method-assign, assignment]
    return encoders
