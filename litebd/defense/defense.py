"""The defense that the server, the command line, the lab and the benchmarks all run."""

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from litebd.defense import guarded, paper
from litebd.defense.calibration import Calibration
from litebd.defense.draws import keyed_draws
from litebd.defense.evidence.detector import load_detector
from litebd.defense.evidence.judgement import Gates
from litebd.defense.options import Options
from litebd.defense.oracle import Oracle
from litebd.defense.probes.downloads import network_file, upscaler_file
from litebd.defense.probes.repairer import load_repairer
from litebd.defense.probes.upscalers import load_upscaler
from litebd.defense.probes.views import Views
from litebd.defense.querier import Answers, Querier
from litebd.defense.replays import Replays
from litebd.defense.versions import LATEST, VERSIONS
from litebd.defense.witness.encoders import Encoder
from litebd.defense.witness.names import NameWitness
from litebd.errors import LiteBDError
from litebd.files import sha256
from litebd.speedups.constants import uploaded
from litebd.speedups.precision import has_bfloat16
from litebd.validation import MIN_INPUT_SIDE

HALF_PRECISION_FROM = 3  # earlier versions of the rule keep their answers in full precision


class Defense:
    """Wraps a classifier: any callable from (N, C, H, W) pixels in 0-1 to logits, probabilities or labels.

    `options` are the fields of `Options`. The work happens on `device`, or else where the pixels are.
    The version of the rule is the calibration's, or else the latest.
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
        **options: Any,
    ) -> None:
        if isinstance(classifier, torch.nn.Module) and any(map(_is_learning, classifier.modules())):
            raise LiteBDError("the classifier is in training mode, so its answers vary; call .eval() on it first")
        self.options = Options.parse(options)
        self.rule, self.names = LATEST, None if self.options.witness == "none" else names
        self._oracle = Oracle(classifier, self.options.outputs, twin)
        self._device = device
        self.replays: Replays | None = None  # an archive sets this on a GPU
        with torch.random.fork_rng(devices=[]):  # building a network draws its first weights
            if self.options.rule != "none":
                self.upscaler = load_upscaler(self.options.upscaler)
            used = self.options.rule == "guarded"
            self._detector = load_detector(self.options.detector if used else "none")
            self._repairer = load_repairer(self.options.repairer if used else "none")
        self.calibration = calibration

    @property
    def calibration(self) -> Calibration | None:
        return self._calibration

    @calibration.setter
    def calibration(self, calibration: Calibration | None) -> None:
        if calibration:
            self._check(calibration)
            self.rule = VERSIONS[calibration.rule_version]
        self._calibration = calibration

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> Answers:
        """Answer for (N, 1 or 3, H, W) pixels: floats in 0-1, or uint8. Raises rather than skip the defense."""
        if self.options.rule == "none":
            _checked_levels(pixels)
            (querier := self._querier(pixels)).ask_first()
            return querier.answers()
        querier, views = self.begin(pixels)
        decide = partial(guarded.decide, replays=self.replays)
        if self.options.rule == "paper":
            paper.decide(querier, views)
        elif (calibration := self.calibration) is None or calibration.about_witness is None:
            rule, views = self.rule.without_witness(views)
            if self.names and rule.repairs and not calibration:
                decide(querier, views, rule, witness=self.names.read, gates=self.names.gates)
            else:
                decide(querier, views, rule, calibration.threshold if calibration else None)
        else:
            gates = Gates(*calibration.about_witness.gates)
            decide(querier, views, self.rule, calibration.threshold, calibration.witness.read, gates)
        return querier.answers()

    def around(self, classifier: Callable[[Tensor], Any], twin: Callable[[Tensor], Any] | None = None) -> Defense:
        """This defense, calibration and all, with another classifier of the same kind inside it."""
        other = copy.copy(self)
        other._oracle = Oracle(classifier, self.options.outputs, twin)
        other.replays = None  # they were recorded with this one's classifier
        return other

    def begin(self, pixels: Tensor, version: int | None = None) -> tuple[Querier, Views]:
        """What a rule starts from. `version` is the rule's, if it is not this defense's own."""
        rough = self.options.rule == "guarded" and (version or self.rule.version) >= HALF_PRECISION_FROM
        draws, querier = keyed_draws(_checked_levels(pixels), self.options.seed), self._querier(pixels, rough)
        upscaler = self.upscaler.twin if rough and has_bfloat16(querier.pixels.device) else self.upscaler
        scales = self.options.scales(uploaded(draws, querier.pixels.device))
        return querier, Views(querier.pixels, scales, self.options, upscaler, self._detector, self._repairer)

    @torch.no_grad()
    def calibrate(
        self,
        clean: Tensor | Iterable[Tensor],
        labels: Sequence[int] | Tensor | None = None,
        encoders: list[Encoder] | None = None,
    ) -> Calibration:
        """Fit the witness and set the threshold, from clean images given as one tensor or in batches.

        `labels` are optional: each image's true class, or -1 where it is not known. `encoders` are an earlier
        witness's, to use in place of fetching them.
        """
        from litebd.defense.calibration.calibrating import calibrate  # a server lacks some of its packages

        if self.options.rule != "guarded":
            raise LiteBDError(f"only the guarded rule can be calibrated, not {self.options.rule}")
        batches = map(_checked_levels, clean.split(64) if isinstance(clean, Tensor) else clean)
        calibration = calibrate(partial(self.begin, version=LATEST.version), self.options, batches, labels, encoders)
        self.calibration = calibration = calibration.model_copy(update={"made_with": self._made_with})
        return calibration

    def _querier(self, pixels: Tensor, rough: bool = False) -> Querier:
        on_device = uploaded(pixels, self._device)
        return Querier(self._oracle, on_device.float() if pixels.is_floating_point() else on_device / 255, rough)

    @cached_property
    def _made_with(self) -> dict[str, str]:
        """All that a calibration depends on, but for the classifier."""
        named = self.options.model_dump(include={"rule", "scale", "bands", "enhance", "false_alarms"})
        files = {name: network_file(name, getattr(self.options, name)) for name in ("detector", "repairer")}
        files["upscaler"] = upscaler_file(self.options.upscaler)
        return {
            **{name: str(value) for name, value in named.items()},
            **{name: sha256(path)[:16] if path else "none" for name, path in files.items()},
            "outputs": self.options.outputs,
            "witness": ",".join(Path(name).name for name in self.options.witness.split(",")),
            "weights": LATEST.digest,
        }

    def _check(self, calibration: Calibration) -> None:
        if calibration.rule_version not in VERSIONS:
            raise LiteBDError(f"the calibration is for version {calibration.rule_version} of the rule; upgrade litebd")
        if calibration.about_witness and calibration.witness is None:
            raise LiteBDError("the calibration has lost its witness; store it with its `save` method")
        ours = self._made_with | {"weights": VERSIONS[calibration.rule_version].digest} if calibration.made_with else {}
        for name, value in calibration.made_with.items():
            if ours.get(name) != value and (name, ours.get(name)) != ("witness", "auto"):
                raise LiteBDError(
                    f"the calibration was made with {name}={value}, not {ours.get(name)}; "
                    "use the same options, or calibrate again"
                )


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
