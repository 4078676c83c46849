"""Find the calibration images that provably share a trigger. Looking suspect is no proof: hard images do too."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from litebd.defense.calibration import poison
from litebd.defense.calibration.learning import Learner, everyone
from litebd.defense.calibration.scoring import WithWitness
from litebd.defense.classifier import labels_of
from litebd.defense.witness.fitting import Fit
from litebd.patterns.estimates import Change, Clean, guesses, keeps_the_scene
from litebd.patterns.grouping import FEWEST

if TYPE_CHECKING:
    from litebd.defense.defense import Defense

_TRIMS, _ROUNDS = 2, 3
_COMPARED, _REPLAYED = 80, 12  # clean images
_WORKS = 0.6  # of those must reach the label
_DOUBT, _DOUBTED = 1.0, 0.6  # the witness's log-odds against the label, and the share of a group that must have them
_MARKED = 3.0  # in deviations: a group's median of one sign of damage


def triggered(defense: Defense, learner: Learner, scorer: WithWitness, fit: Fit) -> Tensor:
    """(N,) booleans. `fit` has seen every image."""
    found, first = ~everyone(learner.answered), learner.answered.first
    for _ in range(_ROUNDS):
        # Images with one trigger vouch for each other, so the most suspect are read by a witness that saw none of them.
        for _ in range(_TRIMS):
            trusted = torch.zeros_like(found)
            trusted[~found] = poison.trusted(scorer.suspicion(fit)[~found], first[~found])
            fit = learner.fit(trusted)
        scored = scorer.score(fit, trusted)
        new = _replayed(
            defense, learner, (~trusted | (scored.evidence > scored.strong)) & ~found, trusted, scored.labels
        )
        if (gathered := scored.planted() & ~found & ~new).any():
            new |= _marked(learner, scorer, gathered, ~found & ~new)
        found |= new
        if not new.any() or found.float().mean() > poison.MOST_SET_ASIDE:
            break
    return _disputed(found, scorer.doubt(fit), scored.labels)


def _disputed(accused: Tensor, doubt: Tensor, labels: Tensor) -> Tensor:
    """What shows a class, such as a parasite in a cell, also replays. But a triggered image shows another class."""
    for label in labels[accused].unique():
        if (doubt[accused & (labels == label)] > _DOUBT).float().mean() < _DOUBTED:
            accused = accused & (labels != label)
    return accused


def _replayed(defense: Defense, learner: Learner, suspect: Tensor, trusted: Tensor, against: Tensor) -> Tensor:
    """The suspects that share a pattern which gives clean images their label too."""
    levels, answers = learner.examples.levels, labels_of(learner.answered.first)
    questions, found = against if answers.shape[1] > 1 else torch.zeros_like(against), torch.zeros_like(suspect)
    aims = torch.stack([questions, answers.gather(1, questions[:, None])[:, 0]], 1)
    distinct, counts = aims[suspect].unique(dim=0, return_counts=True)
    if not (gathered := distinct[counts >= FEWEST].tolist()):
        return found
    clean = Clean(levels[trusted.nonzero()[:_COMPARED, 0].cpu()] / 255)

    def works(trigger: Change, hosts: Tensor, question: int, answer: int) -> bool:
        if not keeps_the_scene(trigger, hosts):
            return False
        given = labels_of(defense.first_replies(trigger(hosts).clamp(0, 1).to(suspect.device)))
        return bool((given[:, question] == answer).float().mean() >= _WORKS)

    for question, answer in gathered:
        rows = (suspect & (aims == aims.new_tensor([question, answer])).all(1)).nonzero()[:, 0].cpu()
        hosts = levels[(trusted & (answers[:, question] != answer)).nonzero()[-_REPLAYED:, 0].cpu()] / 255
        for guess in guesses(images := levels[rows] / 255, clean) if len(hosts) == _REPLAYED else ():
            members = rows[guess.members]
            if len(learner.answered.scenes[members].unique()) >= FEWEST and not found[members].all():
                found[members] |= works(guess.estimate(images[guess.members], clean), hosts, question, answer)
    return found


def _marked(learner: Learner, scorer: WithWitness, gathered: Tensor, kept: Tensor) -> Tensor:
    """For a trigger that differs from image to image: strong evidence on one label, and one sign of damage in common.

    A witness that has met no hard image is too sure, so one that lacks only the `gathered` has the last word.
    """
    fit = learner.fit(kept & ~gathered)
    scored = scorer.score(fit, kept & ~gathered)
    signs = fit.reading(slice(len(kept)), learner.answered.first).signs
    damage = torch.cat([values for name, values in signs.items() if name.startswith("damaged")], 1)
    found = scored.planted() & kept
    for label in scored.labels[found].unique():
        own = scored.labels == label
        usual = damage[own & kept & ~found].nanmedian(0).values.clamp(min=0) if (own & kept & ~found).any() else 0
        if (damage[own & found].median(0).values - usual).max() < _MARKED:
            found &= ~own
    return found
