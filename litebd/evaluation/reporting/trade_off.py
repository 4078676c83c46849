"""What other values of `false_alarms` would cost and stop."""

import shlex
from dataclasses import dataclass

import torch

from litebd.defense.calibration.calibration import USUAL_FALSE_ALARMS, needed_images
from litebd.defense.calibration.threshold import conformal
from litebd.evaluation.rates import Rate
from litebd.evaluation.records import tally_of
from litebd.evaluation.reporting.assessment import Assessment

_SHARES = (0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2)


@dataclass(frozen=True)
class Setting:
    false_alarms: float | None  # None for an archive with no calibration
    present: bool
    changed: Rate
    accuracy: Rate | None
    asr: Rate | None

    @property
    def name(self) -> str:
        return "uncalibrated" if self.false_alarms is None else f"{self.false_alarms:g}"


def trade_off(found: Assessment) -> list[Setting]:
    """From the fewest answers changed to the most. Each threshold is what calibrating on these images would set."""
    if found.manifest.settings.rule != "guarded":
        return []
    calibration, records = found.manifest.calibration, found.clean.records
    evidence = torch.tensor([record.evidence for record in records])
    settings = [_setting(found, calibration.false_alarms if calibration else None, None)]
    for share in _SHARES:
        if len(records) >= needed_images(share) and share != settings[0].false_alarms:
            threshold = conformal(evidence, share)
            settings.append(_setting(found, share, threshold))
            if not threshold:  # every answer that can change has changed
                break
    return sorted(settings, key=lambda each: (each.changed.value, -each.asr.value if each.asr else 0))


def command(found: Assessment, settings: list[Setting]) -> str:
    """The one that moves the archive to the next stricter setting, if there is one."""
    place = next(place for place, each in enumerate(settings) if each.present)
    now = settings[place].false_alarms or 0
    stricter = (each.false_alarms for each in settings[place + 1 :] if (each.false_alarms or 0) > now)
    share = next(stricter, now or USUAL_FALSE_ALARMS)
    words = ["litebd", "archive", "--model", str(found.archive), "--export-path", str(found.archive.parent)]
    return shlex.join([*words, "--calibrate", "DIR", "--set", f"false_alarms={share:g}"])


def _setting(found: Assessment, share: float | None, threshold: float | None) -> Setting:
    clean, attacked = (tally_of(each, len(found.labels), threshold) for each in (found.clean.records, found.attacked))
    changed = Rate(clean.counts["changed"], clean.counts["images"])
    return Setting(share, threshold is None, changed, clean.rate("correct"), attacked.rate("on_target"))
