"""Find the calibration images that an attacker supplied.

Left in, they would raise the threshold above their own trigger's evidence, and teach the witness the trigger.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

MOST_SHARE = 0.12  # of the images are examined; the rest show what is usual
MOST_SET_ASIDE = 0.1  # if they are clean after all, that share of answers changes on top of `false_alarms`
_KEPT_OF_A_CLASS = 0.6
_FEWEST = 3
_LEAST_GROUP = 0.025  # of the images; a class's few unusual ones also gather on one label, though never far out
_LIKELIER = 0.7  # in log-odds an image
# Levels of evidence are multiples of the rule's own threshold. The lower the level, the more it takes to be sure.
_CHANCES = {1.0: 1e-3, 0.25: 1e-7}
_FAR, _FAR_SHARE = 3.0, 0.009


def trusted(suspicion: Tensor, first: Tensor) -> Tensor:
    """(N,): all but the most suspect images. `first` holds the classifier's (N, H, ...) replies."""
    kept = suspicion <= suspicion.quantile(1 - MOST_SHARE)
    if first.shape[1:] == (1, 2):  # the rarer of two classes is always the more doubted, and must not vanish
        labels = first.argmax(2)[:, 0]
        for label in labels.unique():
            kept |= (labels == label) & (suspicion <= suspicion[labels == label].quantile(_KEPT_OF_A_CLASS))
    return kept


def planted(evidence: Tensor, labels: Tensor, strong: float) -> Tensor:
    """(N,) booleans, from each image's evidence and the label that it is against.

    A backdoor shows as strong evidence that gathers on one label, and several at once as evidence far past the rest.
    """
    order = evidence.argsort(descending=True, stable=True)
    top, rest = order.tensor_split([math.ceil(MOST_SHARE * len(order))])
    # Some labels are doubted more than others on clean images too, and then also just below the top.
    usual = rest, rest[evidence[rest] > 0][: len(top)]
    found = torch.zeros_like(evidence, dtype=torch.bool)
    for label in labels[top].unique():
        share = max((int((labels[rows] == label).sum()) + 1) / (len(rows) + 10) for rows in usual)
        share = max(share, 0.5) if len(labels.unique()) == 2 else share  # the rarer of two is doubted as often
        for level, chance in _CHANCES.items():
            ranks = ((labels[top] == label) & (evidence[top] > level * strong)).nonzero()[:, 0].tolist()
            if any(_at_least(n, rank + 1, share) < chance for n, rank in enumerate(ranks, 1) if n >= _FEWEST):
                group = top[(labels[top] == label) & (evidence[top] > level * strong / 2)]
                found[group] |= len(group) >= _LEAST_GROUP * len(evidence)
    far = evidence > _FAR * max(strong, float(evidence[rest[0]]))
    return found | far if (found | far).sum() >= max(_FEWEST, _FAR_SHARE * len(far)) else found


def without_look_alikes(accused: Tensor, labels: Tensor, rivals: Tensor) -> Tensor:
    """The accused, but for a label whose accused images would move to the same classes as its other images would.

    A class that is told from others by its colour or its handedness looks like a backdoor, and if it were set aside
    its answers would change in service. Triggered images would move to the classes of the traffic at large.
    """
    kept, classes = accused.clone(), int(max(labels.max(), rivals.max())) + 1
    for label in labels[accused].unique():
        group, own = accused & (labels == label), labels == label
        at_large = F.normalize(labels[~own].bincount(minlength=classes) + 0.5, p=1, dim=0)
        usual = rivals[own & ~accused & (rivals != label)].bincount(minlength=classes)
        alike = F.normalize(usual + _FEWEST * at_large, p=1, dim=0)
        if group.sum() > _FEWEST and ((alike / at_large + 1) / 2)[rivals[group]].log().mean() > _LIKELIER:
            kept &= ~group
    return kept


def overrun(evidence: Tensor, labels: Tensor, strong: float) -> Tensor:
    """The images with very strong evidence against one label, where they are too many for `planted`; or none."""
    far = evidence > 2 * max(strong, float(evidence.quantile(0.25)))  # on some tasks every clean image looks suspect
    accused = labels == labels[far].bincount(minlength=1).argmax()
    stands_out = far[accused].float().mean() > 2 * far[~accused].float().mean()
    return far & accused & stands_out & ((far & accused).sum() > MOST_SHARE * len(far))


def _at_least(count: int, draws: int, share: float) -> float:
    """The binomial tail."""
    counts = torch.arange(count, draws + 1, dtype=torch.float64, device="cpu")
    return float(torch.distributions.Binomial(draws, counts.new_tensor(share)).log_prob(counts).exp().sum())
