"""Whether a count is more than chance would give."""

import math


def excess(count: float, total: float, share: float) -> float:
    """The log-likelihood ratio of `count` in `total` against `share`, or 0 if it is no more. 5 is about 1 in 1,000."""
    if not 0 < share < 1 or count <= share * total:
        return 0
    parts = (count, share), (total - count, 1 - share)
    return sum(part * math.log(part / total / expected) for part, expected in parts if part)
