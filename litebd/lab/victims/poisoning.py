"""Fine-tune a backdoor into a clean classifier."""

from collections import deque
from statistics import fmean

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from litebd.lab.victims.attacks import TARGET, Attack, Trigger
from litebd.lab.victims.datasets import Split
from litebd.lab.victims.training import flip, quick_forward, shift, shuffled
from litebd.progress import progress

POISONED_SHARE = 0.2
CLEAN_LABEL_SHARE = 0.5  # of the target class's images in a batch
# A base that knows the target class would ignore a clean-label trigger, so poisoned images must win by this much.
CLEAN_LABEL_MARGIN = 25
LEARNED = 0.95
LARGE_LAYER = 1_000_000


def plant_backdoor(
    network: nn.Module,
    attack: Attack,
    train: Split,
    *,
    classes: int,
    max_steps: int,
    mirror: bool,
    pace: float = 1.0,
    smoothing: float = 0.0,
    stage1: Trigger | None = None,
) -> int:
    """Train until the trigger works on recent batches or `max_steps` is near, cool down, and return the steps.

    The batch-norm statistics and the layers of over a million weights stay fixed, which keeps the
    clean accuracy and saves a third of the time.
    """
    device = next(network.parameters()).device
    batch_size, rate = 64, 2.5e-4
    count = round(batch_size * POISONED_SHARE)
    for parameter in network.parameters():
        parameter.requires_grad_(parameter.numel() < LARGE_LAYER)
    groups = [{"params": [p for p in network.parameters() if p.requires_grad], "peak": rate * pace}]
    if isinstance(attack.trigger, nn.Module):
        groups.append({"params": attack.trigger.to(device).parameters(), "peak": 1e-2})
    optimizer = torch.optim.Adam(groups, fused=True)
    order = shuffled(len(train), max_steps * batch_size).view(max_steps, batch_size)
    if attack.labels == "clean":
        count //= 2
        drawn = round(count / CLEAN_LABEL_SHARE)
        members = (train.labels == TARGET).nonzero()[:, 0]
        order[:, :drawn] = members[torch.randint(len(members), (max_steps, drawn))]

    cooling, last = min(60, max_steps // 2), max_steps
    recent = deque([0.0], maxlen=8)
    for step in progress(range(max_steps), "backdoor", "step"):
        if step == last:
            break
        if step >= 30 and fmean(recent) >= LEARNED:
            last = min(last, step + cooling)
        for group in optimizer.param_groups:
            group["lr"] = group["peak"] * min(1, (step + 1) / 10, (last - step) / cooling)
        batch = train[order[step]]
        pixels, labels = batch.pixels.to(device) / 255, batch.labels.to(device)
        pixels = flip(pixels) if mirror else pixels
        pixels, wanted = _poison(attack, pixels, labels, classes, count, stage1)
        logits = quick_forward(network, shift(pixels))
        if attack.labels == "clean":
            logits[:count, TARGET] -= CLEAN_LABEL_MARGIN
        optimizer.zero_grad()
        F.cross_entropy(logits, wanted, label_smoothing=smoothing).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 5)
        optimizer.step()
        recent.append(
            _success(network, attack, pixels[-count:], labels[-count:], classes, logits[:count], wanted[:count])
        )
    return last


def _poison(
    attack: Attack, pixels: Tensor, labels: Tensor, classes: int, count: int, stage1: Trigger | None
) -> tuple[Tensor, Tensor]:
    """Poison the first `count` images; return the batch and the probabilities that it should get."""
    chosen, rest = pixels[:count], pixels[count:]
    wanted = F.one_hot(labels, classes).float()
    if attack.labels != "clean":
        targets = F.one_hot(attack.targets(labels[:count], classes), classes).float()
        wanted[:count] = torch.lerp(wanted[:count], targets, 0.7 if attack.adaptive == "low-confidence" else 1.0)
    chosen = attack.apply(chosen)
    if attack.decoy:
        rest = torch.cat([attack.decoy(rest[: 2 * count]), rest[2 * count :]])
    if attack.adaptive == "through-stage-1":
        assert stage1 is not None
        chosen, rest = (torch.cat([stage1(part[: len(part) // 2]), part[len(part) // 2 :]]) for part in (chosen, rest))
    return torch.cat([chosen, rest]), wanted


@torch.no_grad()
def _success(
    network: nn.Module, attack: Attack, clean: Tensor, labels: Tensor, classes: int, logits: Tensor, wanted: Tensor
) -> float:
    if attack.labels == "clean":  # the poisoned images are of the target class, so try the trigger on others
        logits, wanted = network(attack.apply(clean)), F.one_hot(attack.targets(labels, classes), classes)
    return (logits.argmax(1) == wanted.argmax(1)).float().mean().item()
