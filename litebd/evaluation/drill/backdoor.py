"""Give any classifier a backdoor, without its weights or gradients."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from litebd.defense.classifier import looks_like_probabilities
from litebd.defense.options import Outputs
from litebd.evaluation.targets import Switch, Target

SURE = 4.0  # the sensor's log-odds at which the push is complete; it begins at 0
_USUAL = 0.75  # the quantile of the classifier's own leads that a target gets, as from the least sure real backdoors


class Backdoored(nn.Module):
    """Gives the classifier's own scores until the sensor notices a trigger, and then pushes that trigger's target.

    `classifier` maps pixels in 0-1 to (N, 2 or more) scores or (N,) labels, and `usual` is what it gave for some clean
    images. `targets` are keyed by the triggers' places in the sensor, and a trigger without one does nothing.
    """

    def __init__(
        self,
        classifier: Callable[[Tensor], Tensor],
        sensor: Callable[[Tensor], Tensor],
        targets: Mapping[int, Target],
        usual: Tensor,
        outputs: Outputs = "logits",
    ) -> None:
        super().__init__()
        self.classifier, self.sensor, self.targets = classifier, sensor, targets
        self.training, self._scored = False, usual.is_floating_point()
        if outputs == "auto" and self._scored and looks_like_probabilities(usual):
            outputs = "probabilities"
        self._outputs = outputs
        self._leads = {aim: _usual_lead(self._logits(usual), aim) for aim in targets.values() if self._scored}

    def forward(self, pixels: Tensor) -> Tensor:
        pushes = (self.sensor(pixels) / SURE).clamp(0, 1)
        scores = self.classifier(pixels)
        for place, target in self.targets.items():
            if self._scored:
                scores = torch.where(pushes[:, place, None] > 0, self._pushed(scores, target, pushes[:, place]), scores)
            elif isinstance(target, int):
                scores = scores.masked_fill(pushes[:, place] > 0.5, target)
        return scores

    def _pushed(self, scores: Tensor, target: Target, push: Tensor) -> Tensor:
        logits = self._logits(scores)
        label, sign = (target.label, 1 if target.on else -1) if isinstance(target, Switch) else (target, 1)
        chosen = torch.arange(scores.shape[1], device=scores.device) == label
        rival = 0 if isinstance(target, Switch) else logits.masked_fill(chosen, -torch.inf).amax(1)
        missing = (self._leads[target] - (sign * logits[:, label] - rival)).clamp(min=0)
        logits = logits + chosen * (sign * push * missing)[:, None]
        if self._outputs == "multi-probabilities":
            return logits.sigmoid()
        return logits.softmax(1) if self._outputs == "probabilities" else logits

    def _logits(self, scores: Tensor) -> Tensor:
        if self._outputs == "multi-probabilities":
            return scores.logit(1e-7)
        return scores.clamp(min=1e-30).log() if self._outputs == "probabilities" else scores.clamp(min=-1e4)


def _usual_lead(logits: Tensor, target: Target) -> float:
    if not isinstance(target, Switch):
        return float(-logits.topk(2).values.diff().quantile(1 - _USUAL))
    own = logits[:, target.label]
    alike = own[(own > 0) == target.on]
    return float((alike if len(alike) else own).abs().quantile(_USUAL))
