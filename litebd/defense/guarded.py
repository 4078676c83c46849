"""The default rule: the paper's two stages, but a change of label is accepted only on evidence."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from litebd.defense.bands import band_masks, filtered
from litebd.defense.evidence.findings import backed
from litebd.defense.evidence.judgement import Gates, Judgement, Ruling, judge, to_probes, to_screens
from litebd.defense.probed import Look, ProbedImages, finished
from litebd.defense.probes.views import Views
from litebd.defense.querier import Querier
from litebd.defense.replays import Replays
from litebd.defense.rounds import Rounds
from litebd.defense.settling import Candidates, Proposal, confirm, gentlest_first, settle
from litebd.defense.versions import Rule

SCANNED_BANDS = 8
_Unsolved = tuple[ProbedImages, Tensor]  # with the strength of the evidence


def decide(
    querier: Querier,
    views: Views,
    rule: Rule,
    threshold: float | None = None,
    witness: Look | None = None,
    gates: Gates | None = None,
    replays: Replays | None = None,
) -> None:
    """Ask, screen, purify, judge. No query depends on `threshold`, so a calibration covers the whole rule."""
    steps = _Steps(rule, threshold, witness, gates)
    rounds = Rounds(querier, replays, (rule.weights_file, rule.probes, threshold, witness, gates))
    probed, suspect = rounds.run(steps.ask, views)
    for part in rounds.where(suspect).parts():
        if not steps.clears_at_first_sight:
            _probe(steps, part, probed)
            continue
        screened, shaken = part.run(steps.screen, probed)
        if rest := part.where(shaken):
            _probe(steps, rest, screened)


def _probe(steps: _Steps, rounds: Rounds, probed: ProbedImages) -> None:
    proposal, unsolved, stuck = rounds.run(steps.probe, probed)
    _confirm(rounds, proposal)
    if unsolved and (rounds := rounds.where(stuck)):
        _confirm(rounds, rounds.run(steps.scan, *unsolved))


def _confirm(rounds: Rounds, proposal: Proposal) -> None:
    if rounds := rounds.where(proposal.stands):
        rounds.run(confirm, proposal)


@dataclass(frozen=True)
class _Steps:
    """A method a round. Each returns (R,) booleans for the images that go on."""

    rule: Rule
    threshold: float | None
    witness: Look | None
    gates: Gates | None

    @property
    def clears_at_first_sight(self) -> bool:
        return self.gates is not None and self.gates.screens is not None

    def ask(self, querier: Querier, views: Views) -> tuple[ProbedImages, Tensor]:
        """Where every image would meet the screens, they join this round."""
        probed = ProbedImages.open(querier, views, () if self.clears_at_first_sight else self.rule.screens)
        if self.witness:
            probed = probed.seen(self.witness)
        gate = to_screens if self.clears_at_first_sight else to_probes
        return probed, gate(self._judgement(probed), self.gates, probed.findings)

    def screen(self, querier: Querier, probed: ProbedImages) -> tuple[ProbedImages, Tensor]:
        probed = replace(probed, querier=querier).asked(self.rule.screens)
        return probed, to_probes(self._judgement(probed), self.gates, probed.findings)

    def probe(self, querier: Querier, probed: ProbedImages) -> tuple[Proposal, _Unsolved | None, Tensor]:
        """Where only a probe can name a new label, it also returns what the scan would need."""
        probed = replace(probed, querier=querier).asked(self.rule.probes_for(querier.pixels, bool(self.witness)))
        judgement = self._judgement(probed)
        ruling = judge(judgement, self.gates, probed.findings)
        stuck = ((ruling.strength > judgement.threshold) & (ruling.labels == ruling.first)).any(1)
        return (
            self._settle(probed, ruling, gentlest_first(probed)),
            None if judgement.support else (probed, ruling.strength),
            stuck,
        )

    def scan(self, querier: Querier, probed: ProbedImages, strength: Tensor) -> Proposal:
        """Strong evidence, but no probe flipped: fall back on the paper's scan, with a few wide bands."""
        probed, findings, views = replace(probed, querier=querier), probed.findings, probed.views
        with querier.stopwatch.timing("stage 2"):
            masks = band_masks(*views.pixels.shape[-2:], 2 * SCANNED_BANDS, strength.device)[:SCANNED_BANDS].clone()
            masks[:, 0, 0].fill_(True)  # keep the brightness
            images = filtered(finished(views.restored, views)[:, None], masks[:, None])
            images = finished(images.flatten(0, 1), views).view_as(images)
        scores = querier.ask(querier.everyone, images)
        replies = torch.cat([querier.oracle.replies(scores), findings.replies[:, :, findings.purifiers]], 2)
        ruling = Ruling(strength, backed(replies, findings.first), None, findings.first)
        odd = 2 * torch.arange(SCANNED_BANDS, device=scores.device) + 1
        bands = (odd * views.options.bands // (4 * SCANNED_BANDS)).flip(0).expand(len(scores), -1)
        scanned = Candidates(images.flip(1), scores.flip(1), torch.full_like(bands, 2), bands)
        both = zip(vars(scanned).values(), vars(gentlest_first(probed)).values(), strict=True)
        return self._settle(probed, ruling, Candidates(*(torch.cat(pair, 1) for pair in both)))

    def _judgement(self, probed: ProbedImages) -> Judgement:
        return self.rule.judgement(probed.findings.scored, self.witness is not None)

    def _settle(self, probed: ProbedImages, ruling: Ruling, candidates: Candidates) -> Proposal:
        threshold = self._judgement(probed).threshold if self.threshold is None else self.threshold
        return settle(probed, ruling, threshold, candidates)
