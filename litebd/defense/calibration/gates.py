"""Decide how many clean images the witness may clear, by how many planted wrong answers it would notice."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from litebd.defense.evidence.findings import Findings
from litebd.defense.evidence.judgement import Gates, Judgement
from litebd.defense.witness.reading import Reading

MISSED = 0.03  # of the planted answers
PASSED = (0.07, 0.2)  # the least and the most of the clean images
WEAK = 0.6  # a witness that would have to pass on more than this clears none
TO_EVERY_PROBE = 0.1


def choose_gates(judgement: Judgement, clean: Findings, planted: Sequence[Findings], small: bool) -> Gates:
    """On small images the probes are cheap and stop most triggers, so every image meets the screens."""
    suspicion = judgement.suspicion(clean)
    passed = float((suspicion >= torch.cat([*map(judgement.suspicion, planted)]).quantile(MISSED)).float().mean())
    share = min(max(passed, PASSED[0]), PASSED[1])
    screens = None if small or passed > WEAK else float(suspicion.quantile(1 - share))
    return Gates(screens, float(suspicion.quantile(1 - TO_EVERY_PROBE)))


def with_wrong_answers(first: Tensor, reading: Reading) -> Findings:
    """As a backdoor would have it: one of each image's (N, H) labels is another, given with the usual sureness."""
    (count, questions, choices), wrong = reading.opinion.shape, first.clone()
    rows = torch.arange(count, device=first.device)
    chosen = rows, rows % questions
    wrong[chosen] = (first[chosen] + 1 + rows // questions % (choices - 1)) % choices
    usual = replace(reading, signs=reading.signs | {"lead": torch.ones_like(reading.signs["lead"])})
    return Findings((), wrong[..., None], {}, usual)
