"""What protection an archive gives, in words, and the one combination that is refused for giving harm instead."""

from litebd.archive.manifest import Manifest
from litebd.defense.policies import is_large_size
from litebd.errors import LiteBDError

FEW_IMAGES_A_CLASS, GOOD_AGREEMENT = 3, 0.8


def check_upscaler_is_safe(manifest: Manifest, calibrating: bool, earlier: Manifest | None) -> None:
    """The default threshold suits only the compact upscaler. An earlier such archive can still be revised."""
    if _is_unsafe(manifest) and not calibrating and not (earlier and _is_unsafe(earlier)):
        raise LiteBDError(
            f"without a calibration, upscaler={manifest.settings.upscaler} changes many clean answers; "
            "pass --calibrate DIR, or use upscaler=compact"
        )


def protection_of(manifest: Manifest) -> str:
    """One line: what the archive has, and what would improve it."""
    settings, calibration = manifest.settings, manifest.calibration
    if settings.rule == "none":
        return "none; --set rule=guarded turns the defense on."
    if settings.rule == "paper":
        return "the paper's rule, which also changes many clean answers; --set rule=guarded is the one to serve."
    if settings.action == "monitor":
        return "none, because triggers are reported and not removed; --set action=purify removes them."
    if calibration and calibration.about_witness:
        few = calibration.images < FEW_IMAGES_A_CLASS * (manifest.classes or 0)
        if few and calibration.about_witness.agreement < GOOD_AGREEMENT:
            return "probes and a witness that has seen few images of each class; more calibration images improve it."
        return "probes and a witness, which is the most there is; `litebd drill` measures it on your own images."
    if manifest.name_witness:
        return "probes and a witness from the labels' names; --calibrate DIR fits one to your own images."
    large = is_large_size(manifest.classifier.preprocessing.size)
    stops = "marks and fine patterns, but few overlays or filters"
    if large and settings.repairer != "none":
        stops = "most stickers, waves and fine patterns, but fewer overlays, filters and warps"
    elif large:
        stops = "fine patterns, but few other triggers on images this large"
    remedy = "--calibrate DIR with a few hundred clean images adds a witness"
    if calibration:
        change = "--set witness=auto" if settings.witness == "none" else "more images"
        remedy = f"calibrating with {change} may add a witness"
    return f"probes alone, which stop {stops}; {remedy}."


def _is_unsafe(manifest: Manifest) -> bool:
    return manifest.settings.rule == "guarded" and "spandrel" in manifest.packages and not manifest.calibration
