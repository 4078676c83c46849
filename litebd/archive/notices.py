"""Whose code and weights an archive holds, and under which licences."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from litebd.archive.manifest import Manifest
from litebd.files import ASSETS, DEMO, serving_file

_APACHE, _BSD = "Apache-2.0.txt", "Real-ESRGAN.txt"
_IMAGENET = "timm advises assuming that ImageNet's terms, for non-commercial research, apply to weights trained on it."
_ENCODERS = {
    "timm/vit_small_patch14_dinov2.lvd142m": "DINOv2, copyright Meta Platforms, Inc. and affiliates. "
    "Its card names Apache-2.0, and its configuration at this revision names CC-BY-NC-4.0.",
    "timm/mobilenetv3_large_100.ra_in1k": f"MobileNetV3, trained on ImageNet by Ross Wightman. {_IMAGENET}",
    "google/siglip-base-patch16-224": "SigLIP, by Google. Its text tower is left out.",
}
_UPSCALERS = {
    "realesrgan": ("Real-ESRGAN, by Xintao Wang and others, unaltered.", _BSD),
    "swinir": ("SwinIR, by Jingyun Liang and others, unaltered.", _APACHE),
}
_ALTERED = "Altered by litebd: rounded to bfloat16, with its head removed or rescaled and any positions resampled."
_UNKNOWN = "It keeps the licence that it came with, which litebd does not know."


def write_notices(manifest: Manifest, folder: Path) -> None:
    """`LICENSE`, `NOTICE`, and in `licences/` each other text that applies."""
    shutil.copyfile(serving_file("LICENSE"), folder / "LICENSE")
    paragraphs = ["The serving code, and the networks named `compact`, are litebd's. See LICENSE."]
    for text, licence in _parts(manifest):
        paragraphs.append(f"{text} See licences/{licence}." if licence else text)
        if licence:
            (folder / "licences").mkdir(exist_ok=True)
            shutil.copyfile(ASSETS / "licences" / licence, folder / "licences" / licence)
    (folder / "NOTICE").write_text("\n\n".join(paragraphs) + "\n", "utf-8")


def _parts(manifest: Manifest) -> Iterator[tuple[str, str | None]]:
    yield f"The classifier is {manifest.origin or 'from files given when the archive was built'}. {_UNKNOWN}", None
    if manifest.classifier.network.architecture == "litebd:small_cnn":
        yield f"If it is litebd's demo, see LICENSE. {(DEMO / 'CREDITS.txt').read_text().strip()}", None
    for role in manifest.defense_files():
        if (name := getattr(manifest.settings, role)) != "compact":
            text, licence = _UPSCALERS.get(name, (f"{name}. {_UNKNOWN}", None))
            yield f"The {role} is {text}", licence
    about = manifest.calibration and manifest.calibration.about_witness
    for origin in about.encoders if about else filter(None, [manifest.name_witness]):
        credit = _ENCODERS.get(origin.partition("@")[0])
        yield f"The witness holds {origin}. {_ALTERED} {credit or _UNKNOWN}", _APACHE if credit else None
    if about and about.trained:
        yield "It also holds a copy of the last of those, which litebd fine-tuned on the calibration images.", None
