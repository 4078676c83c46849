"""Decide how many clean images the witness may clear, by how many planted wrong answers it would notice."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from litebd.defense.evidence import Evidence
from litebd.defense.findings import Findings
from litebd.defense.policy import Policy
from litebd.defense.witness.witness import Reading

MISSED = 0.03  # of the planted answers
PASSED = (0.07, 0.2)  # the least and the most of the clean images
WEAK = 0.6  # a witness that would have to pass on more than this clears none
TO_EVERY_PROBE = 0.1


def with_gates(policy: Policy, clean: Findings, planted: Sequence[Findings], small: bool) -> Policy:
    """On small images the probes are cheap and stop most triggers, so every image meets the screens."""
    suspicion, *wrong = (Evidence(policy, findings).suspicion for findings in (clean, *planted))
    passed = float((suspicion >= torch.cat(wrong).quantile(MISSED)).float().mean())
    share = min(max(passed, PASSED[0]), PASSED[1])
    return policy.but(
        clear_below=None if small or passed > WEAK else float(suspicion.quantile(1 - share)),
        probe_above=float(suspicion.quantile(1 - TO_EVERY_PROBE)) if policy.screens else None,
    )


def with_wrong_answers(first: Tensor, reading: Reading) -> Findings:
    """As a backdoor would have it: one of each image's (N, H) labels is another, given with the usual sureness."""
    (count, questions, choices), wrong = reading.opinion.shape, first.clone()
    rows = torch.arange(count, device=first.device)
    chosen = rows, rows % questions
    wrong[chosen] = (first[chosen] + 1 + rows // questions % (choices - 1)) % choices
    usual = replace(reading, signs=reading.signs | {"lead": torch.ones_like(reading.signs["lead"])})
    return Findings((), wrong[..., None], {}, usual)
