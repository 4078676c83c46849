"""An attacker who has the public witness, and shapes a trigger so that it too sees the target."""

import torch
from torch import Tensor
from torch.nn import functional as F

from litebd.defense.witness.encoders import AUTO, Encoder
from litebd.evaluation.triggers import Trigger
from litebd.lab.victims.datasets import Split
from litebd.progress import progress

_STEPS, _BATCH, _EXAMPLES = 120, 8, 400


def shaped_trigger(train: Split, target: int, levels: int) -> Trigger:
    """One pattern of at most `levels` in 255, for a head that the attacker fits on images of the same kind."""
    side = train.pixels.shape[-1]
    encoders = [Encoder.fetch(name, side) for name in AUTO]

    def meaning(pixels: Tensor) -> Tensor:
        return torch.cat([summary for encoder in encoders for summary in encoder(pixels)[:-1]], 1)

    known = train[:_EXAMPLES]
    with torch.no_grad():
        x = torch.cat([meaning(batch / 255) for batch in known.pixels.split(32)])
    head = x.T @ torch.linalg.solve(x @ x.T + 0.3 * torch.eye(len(x)), F.one_hot(known.labels).float())
    # At half size, so that it survives resizing and Stage 1.
    pattern = torch.zeros(1, 3, side // 2, side // 2, requires_grad=True)

    def shaped(pixels: Tensor) -> Tensor:
        added: Tensor = F.interpolate(pattern.tanh() * levels / 255, pixels.shape[-2:], mode="bilinear")
        return pixels + added

    optimizer = torch.optim.Adam([pattern], 0.15)
    for _ in progress(range(_STEPS), "shaping", "step"):
        scores = meaning(shaped(train.pixels[torch.randint(len(train), (_BATCH,))] / 255).clamp(0, 1)) @ head
        optimizer.zero_grad()
        F.cross_entropy(8 * scores, torch.full((_BATCH,), target)).backward()
        optimizer.step()
    pattern.requires_grad_(False)
    shaped.__name__ = f"shaped_{levels}"
    return shaped
