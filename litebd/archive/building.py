"""Build a `.mar` that carries the serving code, the networks and the settings."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

import litebd
from litebd.archive.contents import Contents
from litebd.archive.manifest import (
    CLASSIFIER_FOLDER,
    CONFIG_FILE,
    DETECTOR_FILE,
    LABELS_FILE,
    Manifest,
    classifier_files,
)
from litebd.archive.opening import choose_device, trust_marker
from litebd.archive.settings import Settings
from litebd.defense.calibration import check_enough
from litebd.defense.defense import RULE_VERSION
from litebd.defense.detector import detector_file
from litebd.defense.downloads import upscaler_file
from litebd.defense.oracle import Oracle, looks_like_probabilities
from litebd.defense.upscalers import is_compact
from litebd.errors import ImageError, LiteBDError
from litebd.files import PACKAGE, atomic, serving_file, sha256
from litebd.images import find_images
from litebd.suspect.labels import read_labels
from litebd.suspect.sources import Source, stage
from litebd.suspect.trial import try_out

_ALWAYS_NEEDED = ("torch", "numpy", "pillow", "pillow-heif", "pydantic", "pyyaml", "safetensors")
_NEVER_SERVED = ("lab", "evaluation", "cli", "assets", "__pycache__", "__main__.py")


@dataclass(frozen=True)
class Order:
    """What to build. `preprocessing` overrides what the source says of itself."""

    source: Source
    name: str
    settings: dict[str, Any] = field(default_factory=dict)
    preprocessing: dict[str, Any] = field(default_factory=dict)
    labels: Path | None = None
    calibration: Path | None = None
    device: str | None = None


def build_archive(order: Order, export_path: Path) -> tuple[Path, Manifest]:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", order.name) or ".." in order.name:
        raise LiteBDError(
            "--name may hold only ASCII letters, digits, _, - and single dots, and starts with a letter or digit"
        )
    settings = Settings.parse(order.settings)
    clean = find_images([order.calibration]) if order.calibration else []
    if clean:
        check_enough(len(clean), settings.false_alarms)
    archive = export_path / f"{order.name}.mar"
    if archive.resolve() == Path(order.source.location).resolve():
        raise LiteBDError(f"{archive} is the model being wrapped; choose another --name or --export-path")
    with tempfile.TemporaryDirectory() as temporary, atomic(archive) as partial:
        folder = Path(temporary) / "contents"
        manifest = _gather(order, settings, folder)
        contents = Contents(manifest, folder, choose_device(order.device))
        if clean:
            calibration = contents.defense.calibrate(_distinct_images(contents, clean))
            manifest = manifest.model_copy(
                update={"calibration": calibration, "calibrated_for": manifest.fingerprint()}
            )
        _pack(manifest, folder, partial)
    if manifest.classifier.network.runs_code:
        with atomic(trust_marker(manifest)) as marker:
            marker.touch()
    return archive, manifest


def _gather(order: Order, settings: Settings, folder: Path) -> Manifest:
    (folder / CLASSIFIER_FOLDER).mkdir(parents=True)
    upscaler, detector = upscaler_file(settings.upscaler), detector_file(settings.detector)
    stored_upscaler = f"upscaler{upscaler.suffix}"
    networks = {stored_upscaler: upscaler} | ({DETECTOR_FILE: detector} if detector else {})
    for name, path in networks.items():
        shutil.copyfile(path, folder / name)
    given_labels = read_labels(order.labels) if order.labels else None
    try:
        staged = stage(order.source, folder / CLASSIFIER_FOLDER)
        spec, outputs = try_out(staged, order.preprocessing, folder / CLASSIFIER_FOLDER)
        scores = Oracle(lambda _: outputs, "logits")(torch.empty(len(outputs), 1, 1, 1))
    except (LiteBDError, OSError):
        raise
    except Exception as error:  # every format's reader has errors of its own
        raise LiteBDError(
            f"{order.source.location} cannot be loaded: {type(error).__name__}: {str(error)[:400]}"
        ) from error
    (folder / LABELS_FILE).write_text(json.dumps(_labels(given_labels or staged.labels, scores)))

    packages = [*_ALWAYS_NEEDED, *spec.network.packages, *["spandrel"] * (not is_compact(upscaler))]
    outputs_kind = _kind(scores) if settings.outputs == "auto" else settings.outputs
    names = {"upscaler": Path(settings.upscaler).name, "detector": Path(settings.detector).name}
    return Manifest(
        name=order.name,
        litebd_version=litebd.__version__,
        rule_version=RULE_VERSION,
        settings=settings.model_copy(update=names | {"outputs": outputs_kind}),
        classifier=spec,
        upscaler_file=stored_upscaler,
        checksums={name: sha256(folder / name) for name in (*classifier_files(folder), *networks, LABELS_FILE)},
        packages={name: _version(name) for name in packages},
    )


def _version(package: str) -> str:
    distribution = metadata.packages_distributions()[package][0] if package == "onnxruntime" else package
    return metadata.version(distribution)


def _kind(scores: Tensor) -> str:
    if scores.ndim == 1 or ((scores == 0) | (scores == 1)).all():
        return "labels"
    return "probabilities" if looks_like_probabilities(scores) else "logits"


def _labels(names: list[str] | None, scores: Tensor) -> list[str]:
    if scores.ndim == 1:
        if names is None or len(names) <= scores.max():
            raise LiteBDError("the model gives labels only, so pass --labels with a name for every class")
        return names
    classes = scores.shape[1]
    if names is not None and len(names) != classes:
        raise LiteBDError(f"there are {len(names)} labels but the model has {classes} classes; check --labels")
    return names or [str(index) for index in range(classes)]


def _distinct_images(contents: Contents, paths: list[Path]) -> Iterator[Tensor]:
    """Copies of an image would count as independent evidence."""
    seen, fresh = set(), []
    for path in tqdm(paths, desc="calibrating", unit="image", disable=None, leave=False):
        try:
            image = contents.pixels(path.read_bytes())
        except ImageError as error:
            raise LiteBDError(f"{path}: {error}") from None
        if (digest := hashlib.sha256(image.numpy().tobytes()).digest()) not in seen:
            seen.add(digest)
            fresh.append(image)
        if fresh and (len(fresh) == 32 or path == paths[-1]):
            yield torch.stack(fresh)
            fresh = []


def _pack(manifest: Manifest, folder: Path, archive: Path) -> None:
    scratch = folder.parent
    shutil.copytree(PACKAGE, folder / "litebd", ignore=shutil.ignore_patterns(*_NEVER_SERVED))
    shutil.copytree(
        serving_file("handlers"), folder / "handlers", ignore=shutil.ignore_patterns("__pycache__", "*.xml")
    )
    handler = (folder / "handlers" / "litebd_handler.py").rename(scratch / "litebd_handler.py")
    (scratch / CONFIG_FILE).write_text(manifest.to_yaml())
    (scratch / "requirements.txt").write_text("".join(f"{name}\n" for name in manifest.packages))
    (scratch / "tmp").mkdir()
    command = [
        *(sys.executable, "-m", "model_archiver.model_packaging", "--model-name", manifest.name),
        *("--version", manifest.version),
        *("--handler", handler.name, "--extra-files", folder.name, "--config-file", CONFIG_FILE),
        *("--requirements-file", "requirements.txt", "--export-path", ".", "--archive-format", "zip-store"),
    ]
    # The archiver deletes $TMPDIR/NAME, so it gets a TMPDIR of its own.
    result = subprocess.run(
        command, cwd=scratch, env=os.environ | {"TMPDIR": str(scratch / "tmp")}, capture_output=True, text=True
    )
    if result.returncode:
        raise LiteBDError(f"torch-model-archiver failed: {result.stderr.strip().splitlines()[-1]}")
    shutil.move(scratch / archive.name, archive)
