"""Fine-tune a trusted encoder on the calibration images and the classifier's answers to them."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from litebd.defense.witness.damage import Damage
from litebd.defense.witness.encoders import LABEL_VECTORS, Encoder
from litebd.defense.witness.everyday import Everyday
from litebd.progress import Progress
from litebd.speedups.precision import has_bfloat16

STEPS = 640  # for 400 images; four times as many get twice the steps
SIDE = 128
_BATCH, _DAMAGED, _CHANGED = 24, slice(0, 8), slice(6, 17)
_ON_A_HALF = 0.2  # of the steps
_FROZEN_STAGES = 3  # they cost half of a step, and learn little from so few images
_RATES = 1e-3, 3e-3  # of the encoder, and of the head
_LENGTH = 16  # at which the head reads a summary; about a pretrained encoder's own
_DAMAGE_WEIGHT = 0.3


@dataclass(frozen=True)
class Lesson:
    """(N, C, H, W) uint8 images, with the (N, H, K) probabilities to learn. A view keeps the answer."""

    levels: Tensor
    chances: Tensor
    mirrored: bool  # whether a mirror image is such a view
    turned: bool  # and a quarter turn


@torch.inference_mode(False)  # which also turns gradients on, whatever the caller has set
def fine_tuned(base: Encoder, lesson: Lesson, halves: Sequence[Tensor]) -> tuple[list[Encoder], Encoder]:
    """An encoder for each of these disjoint sets of rows, and one that goes on from their mean and sees them all.

    Their label vectors give the H × K logits, and last the log-odds that an image is damaged.
    """
    rows = torch.cat([*halves])
    steps = math.ceil(STEPS * (len(rows) / 400) ** 0.5)
    early = math.ceil(_ON_A_HALF * steps)
    start = _Network(base, lesson.chances[0].numel() + 1).to(lesson.chances.device)
    with Progress("training the witness", steps, "step") as done:
        parts = [_trained(copy.deepcopy(start), lesson, half, early, done.advance) for half in halves]
        weights = [part.state_dict() for part in parts]
        start.load_state_dict({name: sum(each[name] for each in weights) / len(parts) for name in weights[0]})
        whole = _trained(start, lesson, rows, steps - len(parts) * early, done.advance)
    return [part.encoder() for part in parts], whole.encoder()


class _Network(nn.Module):
    def __init__(self, base: Encoder, outputs: int) -> None:
        super().__init__()
        self.spec = base.spec if base.spec.arguments else base.spec.model_copy(update={"side": SIDE})
        self.body: Any = self.spec.network(base.weights).to(memory_format=torch.channels_last)
        self.mean, self.std = nn.Buffer(base.mean.clone()), nn.Buffer(base.std.clone())
        self.head = nn.Parameter(torch.zeros(outputs, self.body.head_hidden_size))
        last = self.body.feature_info[:_FROZEN_STAGES][-1]["module"]
        self.body.get_submodule(last).requires_grad_(False)
        for weights in takewhile(lambda each: each.requires_grad, self.body.parameters()):
            weights.requires_grad_(False)
        for layer in self.body.modules():  # these hold few of the weights, and their gradients take a quarter of a step
            if isinstance(layer, nn.Conv2d) and layer.groups > 1:
                layer.requires_grad_(False)

    def forward(self, pixels: Tensor) -> Tensor:
        inputs = ((pixels - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        with torch.autocast(pixels.device.type, torch.bfloat16, enabled=has_bfloat16(pixels.device)):
            summaries = self.body(inputs)
        return F.normalize(summaries.float()) @ self.head.T * _LENGTH

    def encoder(self) -> Encoder:
        return Encoder(self.spec, self.body.state_dict() | {LABEL_VECTORS: _LENGTH * self.head.detach()})


def _trained(network: _Network, lesson: Lesson, rows: Tensor, steps: int, advance: Callable[[], None]) -> _Network:
    for layer in network.modules():  # only the batch norms that learn take new statistics, and nothing drops out
        layer.training = isinstance(layer, nn.BatchNorm2d) and layer.weight.requires_grad
    parts = [each for each in network.body.parameters() if each.requires_grad], [network.head]
    groups = [{"params": part, "lr": rate} for part, rate in zip(parts, _RATES, strict=True)]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
    seed, device = int(rows.sum()), network.head.device
    generator, damage, everyday = torch.Generator().manual_seed(seed), Damage(seed), Everyday(seed)
    epochs = (torch.randperm(len(rows), generator=generator) for _ in range(steps * _BATCH // len(rows) + 1))
    damaged = torch.zeros(_BATCH, device=device)
    damaged[_DAMAGED] = 1
    for step, batch in zip(range(steps), rows.cpu()[torch.cat([*epochs])].split(_BATCH), strict=False):
        pixels = _views(lesson, batch, network.spec.side, generator)
        pixels[_DAMAGED] = damage(pixels[_DAMAGED])
        pixels[_CHANGED] = everyday(pixels[_CHANGED])
        for group, rate in zip(optimizer.param_groups, _RATES, strict=True):
            group["lr"] = rate * min((step + 1) / (0.1 * steps), (steps - step) / (0.9 * steps), 1)
        outputs, chances = network(pixels.to(device)), lesson.chances[batch]
        loss = F.cross_entropy(outputs[:, :-1].reshape(-1, chances.shape[2]), chances.flatten(0, 1))
        loss = loss * chances.shape[1] ** 0.5 + _DAMAGE_WEIGHT * F.binary_cross_entropy_with_logits(
            outputs[:, -1], damaged
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        advance()
    return network


def _views(lesson: Lesson, rows: Tensor, side: int, generator: torch.Generator) -> Tensor:
    """Random crops and tilts, of most of them: if all were resampled, a sharp image would look damaged."""
    pixels = F.interpolate(lesson.levels[rows] / 255, side, mode="bilinear", antialias=True)
    moves, zoom, tilt, turn, mirror, *shift = torch.rand(7, len(rows), generator=generator)
    moves = moves > 0.25
    view, flip = 1 - 0.22 * zoom * moves, torch.where((mirror < 0.5) & lesson.mirrored, -1, 1)
    angle = 0.35 * (tilt - 0.5) * moves + (4 * turn).floor() * math.pi / 2 * lesson.turned
    across, down = ((2 * each - 1) * (1.05 - view) * moves for each in shift)
    cos, sin = angle.cos() * view, angle.sin() * view
    maps = torch.stack([cos * flip, -sin, across, sin * flip, cos, down], 1).view(-1, 2, 3)
    grid = F.affine_grid(maps, list(pixels.shape), align_corners=False)
    return F.grid_sample(pixels, grid, padding_mode="reflection", align_corners=False)
