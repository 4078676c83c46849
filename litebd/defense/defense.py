"""The defense that the server, the command line, the lab and the benchmarks all run."""

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from litebd.defense import engine, paper, policies
from litebd.defense.answers import Answers, Batch
from litebd.defense.calibration import Calibration
from litebd.defense.classifier import BlackBox
from litebd.defense.findings import Findings
from litebd.defense.networks import moved_to
from litebd.defense.options import Options
from litebd.defense.policy import Policy
from litebd.defense.probes.detector import load_detector
from litebd.defense.probes.downloads import network_file, upscaler_file
from litebd.defense.probes.repairer import load_repairer
from litebd.defense.probes.table import PROBES
from litebd.defense.probes.upscalers import load_upscaler
from litebd.defense.probes.views import Networks, Views
from litebd.defense.witness.encoders import Encoder
from litebd.defense.witness.names import NameWitness
from litebd.defense.witness.witness import Witness
from litebd.errors import LiteBDError
from litebd.files import sha256
from litebd.speedups.constants import uploaded
from litebd.speedups.precision import has_bfloat16
from litebd.validation import MIN_INPUT_SIDE


class Defense:
    """Wraps a classifier: any callable from (N, C, H, W) pixels in 0-1 to logits, probabilities or labels.

    `options` are the fields of `Options`. The work happens on `device`, or else where the pixels are.
    It runs `policy`, or else the calibration's, or else the shipped one that suits the images.
    `twin` is a quicker copy of the classifier, such as one in bfloat16. It is asked about the probes, and no answer
    that is returned as the classifier's own comes from it. `names` is heard on large images, until a calibration.
    """

    def __init__(
        self,
        classifier: Callable[[Tensor], Any],
        *,
        twin: Callable[[Tensor], Any] | None = None,
        device: torch.device | str | None = None,
        calibration: Calibration | None = None,
        names: NameWitness | None = None,
        policy: Policy | None = None,
        **options: Any,
    ) -> None:
        if isinstance(classifier, nn.Module) and any(map(_is_learning, classifier.modules())):
            raise LiteBDError("the classifier is in training mode, so its answers vary; call .eval() on it first")
        self.options = Options.parse(options)
        self.names = None if self.options.witness == "none" else names
        self.classifier = BlackBox(classifier, self.options.outputs, twin)
        self._device = device
        with torch.random.fork_rng(devices=[]):  # building a network draws its first weights
            if self.options.rule != "none":
                self.upscaler = load_upscaler(self.options.upscaler)
            used = self.options.rule == "guarded"
            self.detector = load_detector(self.options.detector if used else "none")
            self.repairer = load_repairer(self.options.repairer if used else "none")
        self.calibration = calibration
        self.policy = policy

    @property
    def calibration(self) -> Calibration | None:
        return self._calibration

    @calibration.setter
    def calibration(self, calibration: Calibration | None) -> None:
        if calibration:
            calibration.check(self._made_with if calibration.made_with else {})
        self._calibration, self.policy = calibration, None

    @property
    def witness(self) -> Witness | None:
        return self.calibration.witness if self.calibration else self.names

    def policy_for(self, size: Sequence[int]) -> Policy:
        """The one that images of this height and width meet."""
        if self.policy:
            return self.policy
        if self.calibration:
            return self.calibration.policy_for(size)
        names = self.names.encoder.spec.origin if self.names else None
        return policies.uncalibrated(policies.is_large_size(size), self.repairer is not None, names)

    @torch.no_grad()
    def __call__(self, pixels: Tensor, policy: Policy | None = None) -> Answers:
        """Answer for (N, 1 or 3, H, W) pixels: floats in 0-1, or uint8. Raises rather than skip the defense."""
        pixels = self._prepared(pixels)
        if self.options.rule == "none":
            (batch := Batch(self.classifier, pixels)).ask_first()
        elif self.options.rule == "paper":
            views = Views(pixels, self.options, Networks(self.upscaler, self.detector, None))
            paper.decide(batch := Batch(self.classifier, pixels), views)
        else:
            policy = policy or self.policy_for(pixels.shape[2:])
            witness = self.witness if policy.witness else None
            if policy.witness and witness is None:
                raise LiteBDError(f"the policy {policy.name} needs a witness; give a calibration or names")
            batch, views = self._begin(pixels, policy)
            engine.run(policy, batch, views, witness and moved_to(witness, pixels))
        return batch.answers()

    @torch.no_grad()
    def findings(self, pixels: Tensor, policy: Policy, witness: Witness | None = None) -> Findings:
        """The reply to every probe of that policy, with no gate, for `engine.judge`. Only this `witness` is heard."""
        pixels = self._prepared(pixels)
        return engine.ask_everything(policy, *self._begin(pixels, policy), witness and moved_to(witness, pixels))

    @torch.no_grad()
    def first_replies(self, pixels: Tensor) -> Tensor:
        """(N, H, ...): the undefended answers, as a witness is given them."""
        return self.classifier.replies(Batch(self.classifier, self._prepared(pixels)).ask_first())[:, :, 0]

    def around(self, classifier: Callable[[Tensor], Any], twin: Callable[[Tensor], Any] | None = None) -> Defense:
        """This defense, calibration and all, with another classifier of the same kind inside it."""
        other = copy.copy(self)
        other.classifier = BlackBox(classifier, self.options.outputs, twin)
        return other

    @torch.no_grad()
    def calibrate(
        self,
        clean: Tensor | Iterable[Tensor],
        labels: Sequence[int] | Tensor | None = None,
        encoders: Sequence[Encoder] | None = None,
    ) -> Calibration:
        """Fit the witness and resolve a policy, from clean images given as one tensor or in batches.

        `labels` are optional: each image's true class, or -1 where it is not known. `encoders` are an earlier
        witness's, to use in place of fetching them.
        """
        from litebd.defense.calibration.calibrating import calibrate  # a server lacks some of its packages

        if self.options.rule != "guarded":
            raise LiteBDError(f"only the guarded rule can be calibrated, not {self.options.rule}")
        batches = map(_as_levels, clean.split(64) if isinstance(clean, Tensor) else clean)
        calibration = calibrate(self, batches, labels, encoders).model_copy(update={"made_with": self._made_with})
        self.calibration = calibration
        return calibration

    def _prepared(self, pixels: Tensor) -> Tensor:
        on_device = uploaded(_checked(pixels), self._device)
        return on_device.float() if pixels.is_floating_point() else on_device / 255

    def _begin(self, pixels: Tensor, policy: Policy) -> tuple[Batch, Views]:
        if unknown := [name for name in policy.probes if name not in PROBES]:
            raise LiteBDError(f"the policy {policy.name} has the unknown probe {unknown[0]!r}; upgrade litebd")
        if policy.repairs and self.repairer is None:
            raise LiteBDError(f"the policy {policy.name} needs a repairer")
        upscaler = self.upscaler.twin if policy.half_precision and has_bfloat16(pixels.device) else self.upscaler
        views = Views(pixels, self.options, Networks(upscaler, self.detector, self.repairer), policy.repairs)
        return Batch(self.classifier, pixels, policy.half_precision), views

    @cached_property
    def _made_with(self) -> dict[str, str]:
        """All that a calibration depends on, but for the classifier."""
        named = self.options.model_dump(include={"rule", "scale", "bands", "enhance", "false_alarms", "outputs"})
        files = {name: network_file(name, getattr(self.options, name)) for name in ("detector", "repairer")}
        files["upscaler"] = upscaler_file(self.options.upscaler)
        return {
            **{name: str(value) for name, value in named.items()},
            **{name: sha256(path)[:16] if path else "none" for name, path in files.items()},
            "witness": ",".join(Path(name).name for name in self.options.witness.split(",")),
        }


def _is_learning(module: nn.Module) -> bool:
    varying = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm, nn.Dropout)
    return isinstance(module, varying) and module.training


def _as_levels(pixels: Tensor) -> Tensor:
    return (pixels.float() * 255).round().byte() if _checked(pixels).is_floating_point() else pixels


def _checked(pixels: Tensor) -> Tensor:
    if not isinstance(pixels, Tensor):
        raise LiteBDError(f"pixels must be a torch tensor, not {type(pixels).__name__}")
    if pixels.ndim != 4 or not len(pixels) or pixels.shape[1] not in (1, 3) or min(pixels.shape[2:]) < MIN_INPUT_SIDE:
        raise LiteBDError(
            f"pixels must have shape (N, 1 or 3, H, W), with sides from {MIN_INPUT_SIDE}, not {list(pixels.shape)}"
        )
    if pixels.dtype == torch.uint8:
        return pixels
    if not (pixels.is_floating_point() and pixels.min() >= -1e-3 and pixels.max() <= 1 + 1e-3):
        raise LiteBDError("pixels must be uint8, or floats in 0-1; normalise inside the classifier")
    return pixels
