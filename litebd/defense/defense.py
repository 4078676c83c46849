"""The defense that the server, the command line, the lab and the benchmarks all run."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from litebd.defense import guarded, paper
from litebd.defense.calibration import Calibration, from_evidence
from litebd.defense.detector import load_detector
from litebd.defense.draws import keyed_draws
from litebd.defense.inquiry import Answers, Inquiry
from litebd.defense.options import Options
from litebd.defense.oracle import Oracle
from litebd.defense.upscalers import load_upscaler
from litebd.errors import LiteBDError
from litebd.speedups.heap import reuse_freed_memory
from litebd.validation import MIN_INPUT_SIDE

# Raised whenever a rule's answers or the meaning of its threshold change.
RULE_VERSION = 2


class Defense:
    """Wraps a classifier: any callable from (N, C, H, W) pixels in 0-1 to logits, probabilities or labels.

    `options` are the fields of `Options`. The work happens on `device`, or else where the pixels are.
    `rule_version` is the calibration's, or else the latest.
    """

    def __init__(
        self,
        classifier: Callable[[Tensor], Any],
        *,
        device: torch.device | str | None = None,
        calibration: Calibration | None = None,
        rule_version: int | None = None,
        **options: Any,
    ) -> None:
        if isinstance(classifier, torch.nn.Module) and any(map(_is_learning, classifier.modules())):
            raise LiteBDError("the classifier is in training mode, so its answers vary; call .eval() on it first")
        self.options = Options.parse(options)
        self.calibration = calibration
        if rule_version is None:
            rule_version = calibration.rule_version if calibration else RULE_VERSION
        if not 1 <= rule_version <= RULE_VERSION:
            raise LiteBDError(f"the rule's versions are 1 to {RULE_VERSION}, not {rule_version}; upgrade litebd")
        self.rule_version = rule_version
        self.upscaler = load_upscaler(self.options.upscaler)
        self._detector = load_detector(self.options.detector if rule_version > 1 else "none")
        self._oracle = Oracle(classifier, self.options.outputs)
        self._device = device
        reuse_freed_memory()

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> Answers:
        """Answer for (N, 1 or 3, H, W) pixels: floats in 0-1, or uint8. Raises rather than skip the defense."""
        levels = _checked_levels(pixels)
        on_device = pixels.to(self._device)
        inquiry = Inquiry(self._oracle, on_device.float() if pixels.is_floating_point() else on_device / 255)
        if self.options.rule == "none":
            inquiry.ask_first()
        else:
            draws = keyed_draws(levels, self.options.seed).to(on_device.device)
            if self.options.rule == "paper":
                paper.decide(inquiry, self.options, self.upscaler, draws)
            else:
                rule = guarded.Rule(self.rule_version, self.options, self.upscaler, self._detector)
                guarded.decide(inquiry, rule, draws, self._threshold())
        return inquiry.answers()

    def calibrate(self, clean: Tensor | Iterable[Tensor]) -> Calibration:
        """Set the threshold from unlabelled clean images, given as one tensor or in batches."""
        if self.options.rule != "guarded":
            raise LiteBDError(f"only the guarded rule can be calibrated, not {self.options.rule}")
        uncalibrated = copy.copy(self)
        uncalibrated.calibration = None
        batches = clean.split(64) if isinstance(clean, Tensor) else clean
        evidence = [value for batch in batches for value in uncalibrated(batch).evidence.tolist()]
        self.calibration = from_evidence(evidence, self.options.false_alarms, self.rule_version)
        return self.calibration

    def _threshold(self) -> float | None:
        if self.calibration and self.calibration.rule_version != self.rule_version:
            raise LiteBDError(
                f"the calibration is for version {self.calibration.rule_version} of the rule, not {self.rule_version}; "
                "calibrate again, or pass it as Defense(calibration=...) with no rule_version"
            )
        return self.calibration.threshold if self.calibration else None


def _is_learning(module: torch.nn.Module) -> bool:
    varying = (torch.nn.modules.batchnorm._BatchNorm, torch.nn.Dropout)
    return isinstance(module, varying) and module.training


def _checked_levels(pixels: Tensor) -> Tensor:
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
    return (pixels.float() * 255).round().byte()
