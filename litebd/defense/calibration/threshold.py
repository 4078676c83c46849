"""Set the threshold from the evidence against clean images, by a split-conformal quantile."""

import math

import numpy as np
import torch
from torch import Tensor

MOST_SHARE = 0.05  # of the clean answers may change, however little that costs
MOST_COST, MOST_COST_IF_CHANGED = 0.007, 0.02  # of the accuracy: on the images as given, and after everyday changes
LEAST_THRESHOLD = 0.25  # weaker evidence than this changes clean answers and stops next to nothing


def affordable_share(evidence: Tensor, costs: Tensor, budget: float) -> float:
    """The most answers that may change for that much accuracy. `costs` is what changing each would lose."""
    strongest, order = evidence.sort(descending=True)
    spent = (costs[order] * (strongest > LEAST_THRESHOLD)).cumsum(0) / len(evidence)
    most = int(((spent.cummax(0).values <= budget) & (strongest > LEAST_THRESHOLD)).sum()) + 1
    return math.ceil(1000 * max(min(most, MOST_SHARE * len(evidence)), 2) / len(evidence)) / 1000


def conformal(evidence: Tensor, false_alarms: float) -> float:
    rank = min(max(1, math.floor((len(evidence) + 1) * false_alarms)), len(evidence))  # counted from the top
    return float(torch.topk(evidence, rank).values[-1])


def interval_of(evidence: Tensor, threshold: float, scenes: int) -> tuple[float, float]:
    """With 95% confidence, for the share of clean images that will pass the threshold."""
    above = scenes * float((evidence > threshold).float().mean()) + 1
    low, high = np.quantile(np.random.default_rng(0).beta(above, scenes + 1 - above, 100_000), [0.025, 0.975])
    return round(low, 4), round(high, 4)
