"""How the guarded rule weighs its queries.

`replies` are (N, queries, classes) log-probabilities, or (N, queries) labels. The first query comes
first, then the three screens, then any other probes, and the two transplants last.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

DROPS = (1.1, 1.1, 2.2)  # of the lead; the third screen is harsh on clean images too
SCREENS = slice(1, 1 + len(DROPS))
LEAD_LIMIT = 2.5  # so that no one query can decide alone
MARK_RANGE = (-1, 3)  # nor can the detector
SUSPECT_MARK = 0.6
WEIGHTS_FILE = Path(__file__).with_name("weights.json")  # written by `litebd lab tune`


@dataclass(frozen=True)
class Weights:
    """Each row is one way in which a trigger shows: a weight for each feature, then a bias."""

    rows: Sequence[Sequence[float]]
    threshold: float  # used without a calibration

    def weigh(self, features: Tensor) -> Tensor:
        """The best row's score, made positive."""
        table = features.new_tensor(self.rows)
        return F.softplus((features[:, None] * table[:, :-1]).sum(2).add(table[:, -1]).amax(1))


@cache
def shipped_weights(version: int, labels_only: bool) -> Weights:
    path = WEIGHTS_FILE.with_stem("weights-1") if version == 1 else WEIGHTS_FILE
    return Weights(**json.loads(path.read_bytes())["labels" if labels_only else "scores"])


def leads(replies: Tensor, first_labels: Tensor) -> Tensor:
    """How far the first label is ahead of every other in each reply; with labels only, 1 or -1.

    The unit is the spread of the screens' scores, so that a model's temperature does not matter.
    """
    if replies.ndim == 2:
        return torch.where(replies == first_labels[:, None], 1.0, -1.0)
    index = first_labels.view(-1, 1, 1).expand(-1, replies.shape[1], 1)
    lead = replies.gather(2, index)[..., 0] - replies.scatter(2, index, -torch.inf).amax(2)
    return lead / replies[:, SCREENS].std(2).mean(1, keepdim=True).clamp(min=0.5)


def suspect(leads: Tensor, marks: Tensor) -> Tensor:
    """Whether a screen cut the first label's lead by more than DROPS allows, or the detector saw something."""
    return ((leads[:, SCREENS] + leads.new_tensor(DROPS)).amin(1) < leads[:, 0]) | (marks > SUSPECT_MARK)


def backers(replies: Tensor, first_labels: Tensor) -> Tensor:
    """Which of these probes give the new label with the most support among them; none, if none flips."""
    if replies.ndim == 2:
        labels = replies
        support = (labels[:, :, None] == labels[:, None]).sum(2).float()
    else:
        labels = replies.argmax(2)
        # Support is counted as if the first label did not exist: a probe that left the trigger still ranks the rest.
        others = replies.scatter(2, first_labels.view(-1, 1, 1).expand(-1, replies.shape[1], 1), -torch.inf)
        support = (replies.exp() + others.softmax(2)).sum(1).gather(1, labels)
    flipped = labels != first_labels[:, None]
    best = support.masked_fill(~flipped, -1).argmax(1, keepdim=True)
    return flipped & (labels == labels.gather(1, best))


def removed(pixels: Tensor, restored: Tensor) -> Tensor:
    """The log of how much Stage 1 took away, relative to the image's own fine detail."""
    detail = pixels.diff(dim=-1).square().mean((1, 2, 3)) + pixels.diff(dim=-2).square().mean((1, 2, 3))
    return (((pixels - restored).square().mean((1, 2, 3)) + 1e-5) / (detail + 1e-4)).log() / 2


def features(leads: Tensor, backers: Tensor, removed: Tensor, marks: Tensor) -> Tensor:
    """The leads, the lowest probe's lead, the share of probes that agree, what Stage 1 removed, and the mark."""
    with_lowest = torch.cat([leads, leads[:, 1:-2].amin(1, keepdim=True)], 1)
    others = [backers.float().mean(1), removed, marks.clamp(*MARK_RANGE) / 2]
    return torch.cat([with_lowest.clamp(-LEAD_LIMIT, LEAD_LIMIT), torch.stack(others, 1)], 1)
