"""Turn the head's raw outputs into a reading, on scales measured with images that the head had not seen."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from litebd.defense.findings import lead_of
from litebd.defense.witness.head import SIGNS
from litebd.defense.witness.witness import Reading

_FLOOR = 0.002  # of the probability, spread evenly: a few hundred images cannot support more certainty


def targets_of(replies: Tensor, truth: Tensor | None) -> Tensor:
    """(N, H, K, 2) for the head to predict: the classifier's probabilities or the true labels, and its scaled scores.

    With labels only there is one more choice than was seen, which stands for all the rest.
    """
    if replies.is_floating_point():
        chances = replies.exp()
    else:
        chances = F.one_hot(replies, int(max(replies.max(), -1 if truth is None else truth.max())) + 2).float()
    scores = _centred(replies, chances.shape[2])
    if truth is not None:
        chances = torch.where(truth[..., None] >= 0, F.one_hot(truth.clamp(min=0), chances.shape[2]), chances)
    scores = scores - scores.mean(0)
    return torch.stack([chances - chances.mean(0), scores / (scores.std((0, 2), keepdim=True) + 1e-6)], 3)


class Scales(nn.Module):
    def __init__(self, mix: Tensor, prior: Tensor, centres: Tensor, spreads: Tensor, usual_leads: Tensor) -> None:
        super().__init__()
        self.mix = nn.Buffer(mix)  # weighs the two kinds of target, and the encoder's own logits
        self.prior = nn.Buffer(prior)  # (H, K) log-odds
        self.centres, self.spreads = nn.Buffer(centres), nn.Buffer(spreads)  # of the signs
        self.usual_leads = nn.Buffer(usual_leads)  # (H, K): the classifier's median lead, when it gives each label

    @classmethod
    def fit(cls, predicted: Tensor, signs: Tensor, replies: Tensor, labels: Tensor) -> Self:
        """`labels` are (N, H): what the (N, H, K, 3) `predicted` values should have foretold."""
        given = F.one_hot(labels, predicted.shape[2])
        counts, usual = given.sum(0) + 1.0, _centred(replies, predicted.shape[2]).mean(0)
        # Each image is left out of its own count.
        priors = torch.stack([(counts - given).log(), usual.expand_as(given)], 3)
        weights = _softmax_regression(torch.cat([predicted, priors], 3), labels)
        prior = weights[3] * counts.log() + weights[4] * usual
        low, middle, high = signs.quantile(signs.new_tensor([0.16, 0.5, 0.84]), 0)
        return cls(weights[:3].clone(), prior, middle, (high - low) / 2 + 1e-4, _usual_leads(replies, prior))

    def reading(self, predicted: Tensor, signs: Tensor, first: Tensor) -> Reading:
        """`first` is the classifier's (N, H, ...) reply."""
        chances = (predicted.view(len(first), *self.prior.shape, 3) @ self.mix + self.prior).softmax(2)
        named = dict(zip(SIGNS, ((signs - self.centres) / self.spreads).split(1, 1), strict=True))
        if first.is_floating_point():
            labels = first.argmax(2)
            named["lead"] = lead_of(labels, first) / self.usual_leads.gather(1, labels.T).T
        else:
            named["lead"] = torch.ones_like(first, dtype=chances.dtype)
        return Reading((chances * (1 - _FLOOR) + _FLOOR / chances.shape[2]).log(), named)


def _centred(replies: Tensor, choices: int) -> Tensor:
    scores = replies if replies.is_floating_point() else F.one_hot(replies, choices).float()
    return scores - scores.mean(2, keepdim=True)


def _usual_leads(replies: Tensor, like: Tensor) -> Tensor:
    """Each label's own median is drawn towards the common one, as if twenty more images had given that."""
    if not replies.is_floating_point():
        return torch.ones_like(like)
    labels = replies.argmax(2)
    leads, given = lead_of(labels, replies), F.one_hot(labels, replies.shape[2]).bool()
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
