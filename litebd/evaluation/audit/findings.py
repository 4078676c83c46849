"""Say what lies behind a log's overruled answers."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from statistics import median
from typing import Literal

import torch
from torch import Tensor

from litebd.archive.contents import Contents
from litebd.archive.inputs import is_audited, read_input
from litebd.chance import excess
from litebd.errors import ImageError, LiteBDError
from litebd.evaluation.audit.log import Entry
from litebd.evaluation.audit.looks import differences
from litebd.evaluation.audit.replay import Bench, Replay
from litebd.evaluation.scoring import predictions
from litebd.evaluation.targets import Target, name_of
from litebd.images import image_digest
from litebd.patterns.estimates import Clean, Guess, guesses, whole_guesses
from litebd.patterns.grouping import FEWEST, distinct
from litebd.serving.predictor import Predictor
from litebd.serving.recent import ODD

FEWEST_CLEAN = 30
_MOST_IMAGES, _MOST_LEVELS = 200, 2**25  # of the clean images, and of one label's
_MOST_LABELS = 24
_GATHERED = 8  # in `excess`, against false alarms that follow the labels' shares
_ODDS = 3  # times the usual odds, for a label to stand out
_ODDER = "odder to the witness"
_WITNESSED, _EXAMPLES = 30, 8  # images: for their look, and to show


@dataclass(frozen=True)
class Finding:
    label: str  # for drift, the commonest
    verdict: Literal["backdoor", "suspected", "drift"]
    reason: str
    entries: list[Entry]
    examples: Tensor  # a few of their images, as uint8
    replay: Replay | None = None


@dataclass(eq=False)
class _Case:
    """One target's entries, by scene. `open` has the scenes that no finding explains yet."""

    target: Target
    levels: Tensor
    entries: list[list[Entry]]
    open: list[int] = field(init=False)
    doubted: Replay | None = None  # the first that worked and proved nothing

    def __post_init__(self) -> None:
        self.open = list(range(len(self.entries)))

    def close(self, places: Sequence[int]) -> tuple[list[Entry], Tensor]:
        self.open = [place for place in self.open if place not in places]
        entries = sorted((entry for place in places for entry in self.entries[place]), key=lambda entry: entry.time)
        return entries, self.levels[list(places[:_EXAMPLES])]


class Investigation:
    """`findings` has the gravest first. `examined` entries had an image that could be read."""

    def __init__(
        self, contents: Contents, entries: list[Entry], clean: Sequence[Path], note: Callable[[str], None]
    ) -> None:
        self._contents, self._labels, self._predictor = contents, contents.labels, Predictor(contents)
        inputs, calibration = contents.preprocessing, contents.manifest.calibration
        self._fitted = bool(calibration and calibration.about_witness)
        self._most = max(FEWEST_CLEAN, min(_MOST_IMAGES, _MOST_LEVELS // inputs.channels // math.prod(inputs.size)))
        self._bench = Bench(contents, self._clean(clean))
        self.clean_images, self._cases = len(self._bench.answers), list(self._cases_of(entries))
        self.examined = len({id(entry) for case in self._cases for scene in case.entries for entry in scene})
        found: list[Finding] = []
        for case in self._cases:
            if len(case.open) >= FEWEST:
                note(f"examining {len(case.open)} different images of {name_of(case.target, self._labels)!r}")
            # What one trigger's images hid may show once they are gone.
            while len(case.open) >= FEWEST and (proofs := self._proofs(case, guesses)):
                found += proofs
        found += self._unexplained()
        order = "backdoor", "suspected", "drift"
        self.findings = sorted(found, key=lambda each: (order.index(each.verdict), -len(each.entries)))

    def _clean(self, paths: Sequence[Path]) -> Tensor:
        held: dict[str, Tensor] = {}
        for path in random.Random(0).sample(paths, len(paths)):
            if is_audited(path):
                raise LiteBDError(f"{path} is from an audit log; give --clean images that hold no trigger")
            with suppress(ImageError, OSError):
                levels = read_input(self._contents, path)
                held[image_digest(levels)] = levels
            if len(held) == self._most:
                break
        if len(held) < FEWEST_CLEAN:
            raise LiteBDError(f"a replay needs {FEWEST_CLEAN} different clean images, and {len(held)} could be read")
        return torch.stack([*held.values()])

    def _cases_of(self, entries: list[Entry]) -> Iterator[_Case]:
        """The labels with the most entries, each with its strongest."""
        by_target = defaultdict(list)
        for entry in sorted(entries, key=lambda entry: (entry.evidence or 0, entry.time), reverse=True):
            for target in entry.targets(self._labels):
                by_target[target].append(entry)
        for target in sorted(by_target, key=lambda target: -len(by_target[target]))[:_MOST_LABELS]:
            images: dict[str, Tensor] = {}
            copies = defaultdict(list)
            for entry in by_target[target]:
                with suppress(ImageError, OSError):  # rotated away, or cut
                    digest = image_digest(levels := read_input(self._contents, entry.image))
                    images[digest] = levels
                    copies[digest].append(entry)
                if len(images) == self._most:
                    break
            if images:
                levels, scenes = torch.stack([*images.values()]), defaultdict[int, list[Entry]](list)
                for first, digest in zip(distinct(levels / 255, self._bench.clean.pixels), images, strict=True):
                    scenes[int(first)] += copies[digest]
                yield _Case(target, levels[[*scenes]], [*scenes.values()])

    def _proofs(self, case: _Case, guessing: Callable[[Tensor, Clean], list[Guess]]) -> list[Finding]:
        """A group that overlaps one whose replay worked is mostly that one again."""
        places, replayed, proofs = torch.tensor(case.open), set[int](), []
        for guess in guessing(case.levels[places] / 255, self._bench.clean):
            members = [place for place in places[guess.members].tolist() if place in case.open]
            if len({*members} - replayed) < max(FEWEST, len(guess.members) / 3):
                continue
            if replay := self._bench.replay(guess, case.levels[members] / 255, case.target):
                replayed.update(members)
                if replay.doubt:
                    case.doubted = case.doubted or replay
                    continue
                case.doubted = None  # that may have been of this trigger too
                reason = f"A {replay.kind} in these images sends {replay.rate.value:.0%} of clean ones to the label."
                reason += " They formed no group, so some may be innocent." * (guessing is whole_guesses)
                label = name_of(case.target, self._labels)
                proofs.append(Finding(label, "backdoor", reason, *case.close(members), replay))
        return proofs

    def _unexplained(self) -> list[Finding]:
        """What no group accounts for either gathers on a label, or is drift, or is the usual false alarms."""
        cases = [case for case in self._cases if case.open]
        gathered = gathering([len(case.open) for case in cases], self._bench.shares([case.target for case in cases]))
        suspects = [case for place, case in enumerate(cases) if place in gathered or case.doubted]
        spread = [case for case in cases if case not in suspects]
        # A new camera's mistakes gather too. Oddness cannot show that, because a trigger is odd as well.
        look, size = self._look(spread), sum(len(case.open) for case in spread)
        plain = {*look} - {_ODDER}
        alike = [case for case in suspects if plain and size * _ODDS > len(case.open) and plain & {*self._look([case])}]
        spread, found = spread + alike, []
        # One label's images may differ by their class alone, so both halves of the labels must show the look.
        for half in (spread[::2], spread[1::2]):
            shown = self._look(half, FEWEST // 2) if look else []
            look = [word for word in look if word in shown]
        if look:
            found.append(self._drift(spread, look))
        for case in suspects:
            if len(case.open) >= FEWEST and not case.doubted:
                found += self._proofs(case, whole_guesses)
            if len(case.open) >= FEWEST:
                found.append(self._suspected(case))
        return found

    def _suspected(self, case: _Case) -> Finding:
        reason = "Overruled answers gather on this label, but no trigger estimated from them could be replayed."
        if replay := case.doubted:
            reason = f"The replay sends {replay.rate.value:.0%} of clean images to the label, but {replay.doubt}."
        return Finding(name_of(case.target, self._labels), "suspected", reason, *case.close(case.open), replay)

    def _look(self, cases: list[_Case], fewest: int = FEWEST) -> list[str]:
        """In words, how the open images differ from clean ones."""
        if sum(len(case.open) for case in cases) < fewest:
            return []
        levels = torch.cat([case.levels[case.open] for case in cases])
        levels = levels[:: -(-len(levels) // _WITNESSED)]
        oddness = median(each.oddness for each in predictions(self._predictor, levels)) if self._fitted else 0
        return differences(levels / 255, self._bench.clean.pixels) + [_ODDER] * (oddness > ODD)

    def _drift(self, cases: list[_Case], look: list[str]) -> Finding:
        label = name_of(max(cases, key=lambda case: len(case.open)).target, self._labels)
        entries, examples = zip(*(case.close(case.open) for case in cases), strict=True)
        reason = f"Overruled images of {len(cases)} labels share no trigger, and are {', '.join(look)} than clean ones."
        everyone = sorted(chain(*entries), key=lambda entry: entry.time)
        return Finding(label, "drift", reason, everyone, torch.cat([each[:2] for each in examples])[:_EXAMPLES])


def gathering(counts: list[int], usual: list[float]) -> list[int]:
    """The places of the labels that together hold far more of the counts than their `usual` shares explain."""
    large = (place for place, count in enumerate(counts) if count >= FEWEST and count > usual[place] * sum(counts))
    order, total = sorted(large, key=lambda place: -counts[place] / usual[place]), sum(counts)

    def surprise(top: int) -> float:
        """A large log makes any excess significant, so the odds must be far off too."""
        held, share = sum(counts[place] for place in order[:top]), sum(usual[place] for place in order[:top])
        return excess(held, total, share) if held * (1 - share) > _ODDS * (total - held) * share else 0

    best = max(range(len(order) + 1), key=surprise)
    return order[:best] if surprise(best) > _GATHERED else []
