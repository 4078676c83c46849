"""Run any policy: ask, screen, purify in the paper's two stages, and judge. Most images leave early."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from litebd.defense.answers import Batch
from litebd.defense.evidence import Evidence, doubt
from litebd.defense.findings import Findings, Ruling, backed
from litebd.defense.policy import Policy
from litebd.defense.probed import Probed
from litebd.defense.probes.views import Views
from litebd.defense.settling import gentlest_first, scanned, settle
from litebd.defense.witness.witness import Witness


def run(policy: Policy, batch: Batch, views: Views, witness: Witness | None) -> None:
    """An image keeps the classifier's first answer unless `settle` replaces it.

    No query depends on `policy.threshold`, so a calibration's quantile covers all of this.
    """
    # Ask. Where every image would meet the screens, they share that pass.
    everyone = Probed.first(policy, batch, views, witness, policy.screens if policy.clear_below is None else ())

    for images in everyone.where(is_doubted(policy, everyone.findings)).in_parts():
        # Screen: a few probes, and the marks in the pixels.
        if images.lacks(policy.screens):
            images = images.asked(policy.screens)
            images = images.where(is_doubted(policy, images.findings))
        if not images:
            continue

        # Purify: every other probe, of Stage 1 (rescale) and Stage 2 (filter).
        images = images.asked(policy.probes).with_every_sign()

        # Judge. Above the threshold, the answer is the classifier's own on the gentlest probe that gives the new label.
        # Where none does, it is the consensus: the new label with its support, and Stage 1's image.
        ruling = judge(policy, images.findings)
        settle(images, ruling, gentlest_first(images))

        weights = policy.weights(images.findings.scored)
        if policy.scanned_bands and not weights.support:
            stuck = ((ruling.strength > weights.threshold) & (ruling.labels == ruling.first)).any(1)
            if unsolved := images.where(stuck):
                _scan(unsolved, ruling[stuck])


def ask_everything(policy: Policy, batch: Batch, views: Views, witness: Witness | None = None) -> Findings:
    """Every probe of every image, with no gate. `judge` then rules as `run` does, but for the scan."""
    return Probed.first(policy, batch, views, witness, policy.probes).with_every_sign().findings


def is_doubted(policy: Policy, findings: Findings) -> Tensor:
    """(N,): the images that neither the witness clears nor the screens, once those have been asked."""
    evidence = Evidence(policy, findings)
    doubted = torch.ones_like(findings.first[:, 0], dtype=torch.bool)
    if policy.clear_below is not None:
        doubted &= evidence.suspicion > policy.clear_below
    if policy.screens and set(policy.screens) <= set(findings.probes):
        alarms = [evidence.lead(name) + fall < evidence.lead("first") for name, fall in policy.screens.items()]
        alarms += [findings.signs[name] > level for name, level in policy.marks.items()]
        if policy.probe_above is not None:
            alarms.append(evidence.suspicion[:, None] > policy.probe_above)
        doubted &= torch.cat(alarms, 1).any(1)
    return doubted


def judge(policy: Policy, findings: Findings) -> Ruling:
    """For findings with every probe. An image that a gate would have cleared has no case against it."""
    evidence, first = Evidence(policy, findings), findings.first
    strength = F.softplus(evidence.weighed(evidence.weights.evidence)) * is_doubted(policy, findings)[:, None]
    if not evidence.weights.support:
        return Ruling(strength, first, findings.backed)

    support = evidence.weighed(evidence.weights.support).masked_fill(~evidence.allowed, -1e4).log_softmax(2)
    # An odd image casts doubt on all its labels, so only the most doubtful changes unless the witness disputes another.
    movable = evidence.allowed.any(2)
    changing = strength * movable == (strength * movable).amax(1, keepdim=True)
    if findings.reading:
        changing |= doubt(findings) > policy.dispute
    return Ruling(strength, first, torch.where(movable & changing, support.argmax(2), first), support)


def _scan(images: Probed, ruling: Ruling) -> None:
    """Strong evidence, but no probe changed the label: fall back on the paper's scan, with a few wide bands."""
    bands, findings = scanned(images), images.findings
    replies = images.batch.classifier.replies(torch.stack([band.scores for band in bands], 1))
    labels = backed(torch.cat([replies, findings.replies[:, :, findings.purifiers]], 2), findings.first)
    settle(images, replace(ruling, labels=labels), [*reversed(bands), *gentlest_first(images)])
