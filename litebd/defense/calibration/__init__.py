"""Fit the guarded rule to one classifier, from a few hundred of its images."""

from litebd.defense.calibration.calibration import Calibration, check_enough

__all__ = ["Calibration", "check_enough"]
