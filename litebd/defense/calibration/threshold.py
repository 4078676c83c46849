"""Set the threshold from the evidence against clean images, by a split-conformal quantile."""

import math

import numpy as np
import torch
from torch import Tensor

AUTO_SHARES = (0.01, 0.05)
MOST_COST = 0.007  # of the accuracy
LEAST_THRESHOLD = 0.25  # weaker evidence than this changes clean answers and stops next to nothing


def affordable_share(evidence: Tensor, costs: Tensor) -> float:
    """The most answers that may change for MOST_COST. `costs` is the accuracy that changing each would lose."""
    strongest, order = evidence.sort(descending=True)
    spent = (costs[order] * (strongest > LEAST_THRESHOLD)).cumsum(0) / len(evidence)
    most = int(((spent.cummax(0).values <= MOST_COST) & (strongest > LEAST_THRESHOLD)).sum()) + 1
    fewest = max(AUTO_SHARES[0], 2 / len(evidence))
    return math.ceil(1000 * min(max(most / len(evidence), fewest), AUTO_SHARES[1])) / 1000


def conformal(evidence: Tensor, false_alarms: float, least: float = 0.0) -> tuple[float, tuple[float, float]]:
    """The threshold, and a 95% interval for the share of clean images that will pass it."""
    count = len(evidence)
    rank = max(1, math.floor((count + 1) * false_alarms))  # counted from the top
    threshold = max(float(torch.topk(evidence, rank).values[-1]), least)
    above = int((evidence > threshold).sum()) + 1  # fewer than `rank` where hardly any clean image flips
    low, high = np.quantile(np.random.default_rng(0).beta(above, count + 1 - above, 100_000), [0.025, 0.975])
    return threshold, (round(low, 4), round(high, 4))
