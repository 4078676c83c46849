"""Turn the head's raw outputs into a reading, on scales measured with images that the head had not seen."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from litebd.defense.classifier import labels_of
from litebd.defense.findings import lead_of
from litebd.defense.witness.head import SIGNS
from litebd.defense.witness.witness import Reading

_MOST_VALUES = 2**22  # a few weights need no more
# A class that the witness has not met would show these signs.
_BY_COMPARISON = ("damaged texture", "damaged pixels", "strange texture", "strange pixels")
_FLOOR = 0.002  # of the probability, spread evenly: a few hundred images cannot support more certainty


def chances_of(replies: Tensor, truth: Tensor | None, temperature: Tensor | float = 1) -> Tensor:
    """(N, H, K): the classifier's probabilities, or the true labels.

    With labels only there is one more choice than was seen, which stands for all the rest.
    """
    if replies.is_floating_point():
        chances = (replies / temperature).softmax(2)
    else:
        chances = F.one_hot(replies, int(max(replies.max(), -1 if truth is None else truth.max())) + 2).float()
    return chances if truth is None else torch.where(truth[..., None] >= 0, one_hot(truth, chances.shape[2]), chances)


def targets_of(replies: Tensor, truth: Tensor | None) -> Tensor:
    """(N, H, K, 2) for the head to predict: those chances, and the classifier's scaled scores."""
    chances = chances_of(replies, truth)
    scores = _centred(replies, chances.shape[2])
    scores = scores - scores.mean(0)
    return torch.stack([chances - chances.mean(0), scores / (scores.std((0, 2), keepdim=True) + 1e-6)], 3)


class Scales(nn.Module):
    def __init__(
        self,
        mix: Tensor,
        prior: Tensor,
        centres: Tensor,
        spreads: Tensor,
        usual_leads: Tensor,
        understood: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.mix = nn.Buffer(mix)  # weighs the two kinds of target, the encoder's own logits, and any trained one's
        self.prior = nn.Buffer(prior)  # (H, K) log-odds
        self.centres, self.spreads = nn.Buffer(centres), nn.Buffer(spreads)  # of the signs
        self.usual_leads = nn.Buffer(usual_leads)  # (H, K): the classifier's median lead, when it gives each label
        # (H, K): the witness has no doubt about any other label.
        self.understood = nn.Buffer(torch.ones_like(prior).bool() if understood is None else understood)

    @classmethod
    def fit(cls, predicted: Tensor, signs: Tensor, replies: Tensor, labels: Tensor) -> Self:
        """`labels` are (N, H): what the (N, H, K, D) `predicted` values should have foretold."""
        given = one_hot(labels, predicted.shape[2])
        counts, usual = given.sum(0) + 1.0, _centred(replies, predicted.shape[2]).mean(0)
        rows = slice(max(1, _MOST_VALUES // given[0].numel()))
        # Each image is left out of its own count.
        priors = torch.stack([(counts - given[rows].float()).log(), usual.expand_as(given[rows])], 3)
        weights = _softmax_regression(torch.cat([predicted[rows], priors], 3), labels[rows])
        prior = weights[-2] * counts.log() + weights[-1] * usual
        low, middle, high = signs.quantile(signs.new_tensor([0.16, 0.5, 0.84]), 0)
        return cls(weights[:-2].clone(), prior, middle, (high - low) / 2 + 1e-4, _usual_leads(replies, prior))

    def reading(self, predicted: Tensor, signs: Tensor, first: Tensor, ranked: Tensor | None) -> Reading:
        """`first` is the classifier's (N, H, ...) reply, and `ranked` what a Ranking made of it."""
        logits = predicted.unflatten(1, self.prior.shape) @ self.mix + self.prior
        labels = labels_of(first).clamp(max=logits.shape[2] - 1)
        heard = self.understood.gather(1, labels.T).T
        level = logits.scatter(2, labels[..., None], logits.amax(2, keepdim=True))
        chances = torch.where(heard[..., None], logits, level).softmax(2)
        signs = F.pad((signs - self.centres) / self.spreads, (0, len(SIGNS) - signs.shape[1]))
        named = dict(zip(SIGNS, signs.split(1, 1), strict=True))
        named |= {name: named[name] * heard.all(1, keepdim=True) for name in _BY_COMPARISON}
        named["understood"] = heard.float()
        named["unusual ranking"] = torch.zeros_like(signs[:, :1]) if ranked is None else ranked * heard[:, :1]
        if first.is_floating_point():
            named["lead"] = lead_of(labels, first) / self.usual_leads.gather(1, labels.T).T
        else:
            named["lead"] = torch.ones_like(first, dtype=chances.dtype)
        return Reading((chances * (1 - _FLOOR) + _FLOOR / chances.shape[2]).log(), named)


def one_hot(labels: Tensor, choices: int) -> Tensor:
    """Booleans, which take an eighth of the memory of torch's."""
    return labels[..., None] == torch.arange(choices, device=labels.device)


def _centred(replies: Tensor, choices: int) -> Tensor:
    scores = replies if replies.is_floating_point() else F.one_hot(replies, choices).float()
    return scores - scores.mean(2, keepdim=True)


def _usual_leads(replies: Tensor, like: Tensor) -> Tensor:
    """Each label's own median is drawn towards the common one, as if twenty more images had given that."""
    if not replies.is_floating_point():
        return torch.ones_like(like)
    labels = replies.argmax(2)
    leads, given = lead_of(labels, replies), one_hot(labels, replies.shape[2])
    own = torch.where(given, leads[..., None], torch.nan).nanmedian(0).values.nan_to_num()
    return torch.lerp(leads.median(0).values[:, None], own, given.sum(0) / (given.sum(0) + 20)) + 1e-3


def _softmax_regression(inputs: Tensor, labels: Tensor) -> Tensor:
    """A few non-negative weights for (N, H, K, D) inputs, by Newton steps on the log-loss, each at its best length."""
    inputs, labels = inputs.flatten(0, 1), labels.flatten()
    chosen = inputs[torch.arange(len(labels), device=labels.device), labels].sum(0)
    weights, penalty = inputs.new_zeros(inputs.shape[2]), 0.05 * torch.eye(inputs.shape[2], device=inputs.device)
    lengths = 0.5 ** torch.arange(12, device=inputs.device)[:, None]
    for _ in range(25):
        weighted = (inputs @ weights).softmax(1)[..., None] * inputs
        means = weighted.sum(1)
        slope = means.sum(0) - chosen + penalty @ weights
        curvature = weighted.flatten(0, 1).T @ inputs.flatten(0, 1) - means.T @ means + penalty
        free = (weights > 0) | (slope < 0)
        step = torch.linalg.solve(curvature * (free & free[:, None]) + penalty * ~free, slope * free)
        tried = torch.cat([weights[None], (weights - lengths * step).clamp(min=0)])
        losses = (inputs @ tried.T).logsumexp(1).sum(0) - tried @ chosen + (tried @ penalty * tried).sum(1) / 2
        if not (best := int(losses.argmin())):
            break
        weights = tried[best]
    return weights
