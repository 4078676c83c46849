"""Record the guarded rule's queries on the tuning split, so that its weights can be fitted without a classifier."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from litebd.defense import evidence, guarded
from litebd.defense.defense import RULE_VERSION
from litebd.defense.detector import load_detector
from litebd.defense.draws import keyed_draws
from litebd.defense.inquiry import Inquiry
from litebd.defense.options import Options
from litebd.defense.oracle import Oracle
from litebd.defense.upscalers import load_upscaler
from litebd.files import atomic
from litebd.lab.victims.datasets import PHOTOS, Dataset, Split
from litebd.lab.victims.workshop import Victim, VictimId, Workshop
from litebd.speedups.rewriting import for_inference

CLEAN, TRIGGERED = 400, 150


@dataclass(frozen=True)
class Recording:
    """Every query's log-probabilities for some images, with none screened out."""

    replies: Tensor
    removed: Tensor
    marks: Tensor
    truth: Tensor
    targets: Tensor | None

    @property
    def triggered(self) -> bool:
        return self.targets is not None

    def labels_only(self) -> "Recording":
        return replace(self, replies=self.replies.argmax(2))

    def marked(self, mark: float) -> "Recording":
        return replace(self, marks=torch.full_like(self.marks, mark))

    def without(self, part: str) -> "Recording":
        """`part` is a follow-up probe, "transplants" or "detector"."""
        if part == "detector":
            return self.marked(0)
        if part == "transplants":
            return replace(self, replies=torch.cat([self.replies[:, :-2], 0 * self.replies[:, -2:]], 1))
        return replace(self, replies=self.replies[:, [name != part for name in guarded.QUERIES]])

    def subdued(self) -> "Recording":
        """As an attacker would have it who keeps the target only just ahead."""
        assert self.targets is not None
        is_target = F.one_hot(self.targets, self.replies.shape[2]).bool()[:, None]
        ceiling = self.replies.masked_fill(is_target, -torch.inf).amax(2, keepdim=True) + 1
        return replace(self, replies=self.replies.minimum(ceiling).log_softmax(2))

    def findings(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The features, whether the rule would weigh them, the first labels and the new ones."""
        labels = self.replies if self.replies.ndim == 2 else self.replies.argmax(2)
        first = labels[:, 0]
        leads, backers = evidence.leads(self.replies, first), evidence.backers(self.replies[:, 1:-2], first)
        new = labels[:, 1:-2].gather(1, backers.int().argmax(1, keepdim=True))[:, 0]
        new = torch.where(backers.any(1), new, -1)  # the last resort is not recorded, so count it as a wrong label
        features = evidence.features(leads, backers, self.removed, self.marks)
        return features, evidence.suspect(leads, self.marks), first, new


def record(workshop: Workshop, which: VictimId) -> list[Recording]:
    """Clean images, then any triggered ones. The cache does not notice a change to a probe or the upscaler."""
    victim, detector = workshop.victim(which), load_detector("compact")
    sets = _images(victim, workshop.dataset(which.dataset), workshop.device)
    path = workshop.folder / "recordings" / f"rule-{RULE_VERSION}" / f"{which}.pt"
    if not path.exists():
        oracle = Oracle(for_inference(victim.network, sets[0][0].pixels[:1] / 255), "logits")
        with atomic(path) as partial:
            torch.save([_ask(oracle, split.pixels) for split, _ in sets], partial)
    with torch.no_grad():
        return [
            Recording(replies, removed, detector(split.pixels / 255).cpu(), split.labels, targets)
            for (replies, removed), (split, targets) in zip(torch.load(path), sets, strict=True)
        ]


def _images(victim: Victim, dataset: Dataset, device: str) -> list[tuple[Split, Tensor | None]]:
    split = dataset.tuning
    clean = split[: CLEAN // 4 if dataset.name == PHOTOS else CLEAN]
    sets: list[tuple[Split, Tensor | None]] = [(Split(clean.pixels.to(device), clean.labels), None)]
    if victim.attack:
        torch.manual_seed(0)
        targets = victim.attack.targets(split.labels, dataset.classes)
        rows = (targets != split.labels).nonzero()[:TRIGGERED, 0]
        levels = (victim.attack.apply(split.pixels[rows].to(device) / 255) * 255).round().byte()
        sets.append((Split(levels, split.labels[rows]), targets[rows]))
    return sets


@torch.no_grad()
def _ask(oracle: Oracle, levels: Tensor) -> tuple[Tensor, Tensor]:
    inquiry, draws = Inquiry(oracle, levels / 255), keyed_draws(levels, "tuning").to(levels.device)
    rule = guarded.Rule(RULE_VERSION, Options(), load_upscaler("compact"), load_detector("none"))
    case = guarded.examine(inquiry, rule, draws, screen=False)
    assert case is not None
    return oracle.log_probabilities(case.scores).cpu(), case.removed.cpu()
