"""Build a `.mar` that carries the serving code, the networks and the settings."""

import json
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

import litebd
from litebd.archive.answers import class_names, output_kind
from litebd.archive.calibrating import calibrated
from litebd.archive.contents import Contents
from litebd.archive.folders import class_folders
from litebd.archive.manifest import (
    CALIBRATION_FILE,
    CLASSIFIER_FOLDER,
    LABELS_FILE,
    NAMES_FILE,
    OPTIONAL_NETWORKS,
    Manifest,
    stored_files,
)
from litebd.archive.naming import with_name_witness, with_uncalibrated_policy
from litebd.archive.opening import choose_device, open_archive, trust_marker, unpack
from litebd.archive.packing import pack
from litebd.archive.protection import check_upscaler_is_safe
from litebd.archive.reading import is_defended, read_manifest
from litebd.archive.replacing import Destination
from litebd.archive.revising import Revision
from litebd.archive.screening import refuse_audited, screened
from litebd.archive.settings import Settings
from litebd.defense.calibration import Calibration, check_enough
from litebd.defense.policies import shipped
from litebd.defense.probes.downloads import network_file, upscaler_file
from litebd.defense.probes.upscalers import is_compact
from litebd.errors import LiteBDError
from litebd.files import atomic, sha256
from litebd.images import find_images
from litebd.suspect.labels import read_labels
from litebd.suspect.sources import stage
from litebd.suspect.staged import Source, Staged
from litebd.suspect.trial import Trial, try_out

_ALWAYS_NEEDED = ("torch", "numpy", "pillow", "pillow-heif", "pydantic", "pyyaml", "safetensors")


@dataclass(frozen=True)
class Order:
    """What to build. `preprocessing` overrides what the source says of itself.

    A source that litebd built is revised: what the order leaves out stays as it was, the name included.
    `like` is such an archive for a source with new weights. `trust_images` skips the previous archive's screening.
    """

    source: Source
    name: str | None
    settings: dict[str, Any] = field(default_factory=dict)
    preprocessing: dict[str, Any] = field(default_factory=dict)
    labels: Path | None = None
    calibration: Path | None = None
    device: str | None = None
    version: str | None = None
    force: bool = False
    note: Callable[[str], None] = lambda _: None  # told of each file left out, and each assumption
    like: Path | None = None
    trust_images: bool = False


def build_archive(order: Order, export_path: Path) -> tuple[Path, Manifest]:
    source = Path(order.source.location).expanduser()
    revision = _revision(order, source)
    name = _checked("--name", order.name or (revision.earlier.name if revision else None))
    settings = Settings.parse(revision.settings(order.settings) if revision else order.settings)
    clean = find_images([order.calibration]) if order.calibration else []
    if clean:
        refuse_audited(clean)
        check_enough(len(clean), settings.false_alarms)
    elif "witness" in order.settings and settings.witness not in ("auto", "none"):
        raise LiteBDError("a witness is fitted on clean images; pass --calibrate DIR")
    archive = export_path / f"{name}.mar"
    if not is_defended(source) and archive.resolve() == source.resolve():
        raise LiteBDError(f"{archive} is the model being wrapped; choose another --name or --export-path")
    destination = Destination(archive, revision, bool(clean), order.force, order.note)
    device = choose_device(order.device)
    with destination.writing() as partial:
        folder = partial.with_name("scratch") / "contents"
        (folder / CLASSIFIER_FOLDER).mkdir(parents=True)
        # An earlier witness waits here until it is known to hold.
        witness, names = folder.parent / CALIBRATION_FILE, folder.parent / NAMES_FILE
        if revision:
            unpack(revision.archive, revision.earlier, folder, order.source.trusted)
            for aside in (witness, names):
                with suppress(FileNotFoundError):
                    (folder / aside.name).rename(aside)
        manifest, trial = _gather(replace(order, name=name), settings, revision, folder, device)
        if revision and not clean:
            manifest = revision.with_calibration(manifest, order.force)
            if CALIBRATION_FILE in manifest.checksums:
                witness.rename(folder / CALIBRATION_FILE)
            if revision.new_weights and revision.earlier.calibration and not manifest.calibration:
                order.note("the calibration was for the old weights, so this archive has none; pass --calibrate DIR")
        earlier = revision.earlier if revision else None
        check_upscaler_is_safe(manifest, bool(clean), earlier)
        destination.check(manifest)
        if not clean:
            retry = "witness" in order.settings and not (earlier and earlier.name_witness)
            manifest = with_name_witness(manifest, folder, None if retry else earlier, names, order.note)
        manifest = with_uncalibrated_policy(manifest, earlier if _has_changes(order) and not clean else None)
        contents = Contents(manifest, folder, device, trial.network)
        if order.calibration:
            if previous := _screen_of(order, destination, manifest):
                opening = previous, order.device, order.source.trusted
                clean = screened(open_archive(*opening), contents, clean, order.note)
            reused = revision and revision.keeps_encoders(order.settings)
            encoders = Calibration.load(witness).witness.encoders if reused else None
            manifest = calibrated(contents, folder, class_folders(order.calibration, clean), encoders, order.note)
        pack(manifest, folder, partial)
    if manifest.classifier.network.runs_code:
        with atomic(trust_marker(manifest)) as marker:
            marker.touch()
    return archive, manifest


def _revision(order: Order, source: Path) -> Revision | None:
    if order.like and is_defended(source):
        raise LiteBDError(f"--like is for new weights, and litebd built {source}; to revise that, leave out --like")
    if order.like:
        earlier = read_manifest(order.like)
        return Revision(order.like, earlier, upgrade=earlier.rule_version in (1, 2), new_weights=True)
    if not is_defended(source):
        return None
    if order.source.architecture:
        raise LiteBDError(f"{source} already knows its architecture; leave out --arch")
    earlier = read_manifest(source)
    outdated = earlier.rule_version in (1, 2)
    revision = Revision(source, earlier, upgrade=outdated and (bool(order.calibration) or not _has_changes(order)))
    if outdated and not revision.upgrade:
        order.note(f"it keeps version {earlier.rule_version} of the rule; --calibrate DIR moves it to today's")
    return revision


def _screen_of(order: Order, destination: Destination, manifest: Manifest) -> Path | None:
    """The archive that screens the new images: the one revised, or the one replaced if it alone is calibrated."""
    revision, existing = destination.revision, destination.existing
    candidates = [(revision.archive, revision.earlier)] if revision else []
    if existing and existing.classifier_digest() == manifest.classifier_digest():
        candidates.append((destination.archive, existing))
    able = [each for each in candidates if each[1].settings.rule == "guarded" and not order.trust_images]
    return max(able, key=lambda each: each[1].calibration is not None)[0] if able else None


def _has_changes(order: Order) -> bool:
    """With none, a revision is asked for today's defaults."""
    return any((order.settings, order.preprocessing, order.labels, order.version, order.source.output))


def _checked(flag: str, text: str | None) -> str:
    """It becomes part of a URL, a file's name and a properties file."""
    if text is None:
        raise LiteBDError(f"{flag} is required")
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", text) or ".." in text:
        raise LiteBDError(
            f"{flag} may hold only ASCII letters, digits, _, - and single dots, and starts with a letter or digit"
        )
    return text


def _gather(
    order: Order, settings: Settings, revision: Revision | None, folder: Path, device: torch.device
) -> tuple[Manifest, Trial]:
    upscaler = _store_networks(order, settings, revision, folder)
    given_labels = read_labels(order.labels) if order.labels else None
    staged, trial = _try_classifier(order, revision, folder, device)
    inherited = order.like and "outputs" not in order.settings and settings.outputs != "labels"
    guessing = settings.outputs == "auto" or (inherited and staged.problem_type != "regression")
    kind, other = output_kind(trial.scores, staged.problem_type) if guessing else (None, None)
    if settings.outputs in (kind, other):  # the earlier archive's kind suits the new weights too
        kind = other = None
    if other:
        order.note(f"assumed that the model gives {kind}; if it gives {other}, pass --set outputs={other}")
    labels = class_names(given_labels or staged.labels, trial.scores, kind or settings.outputs)
    (folder / LABELS_FILE).write_text(json.dumps(labels))

    packages = [*_ALWAYS_NEEDED, *trial.spec.network.packages, *["spandrel"] * (not is_compact(folder / upscaler))]
    names = {key: Path(getattr(settings, key)).name for key in ("upscaler", *OPTIONAL_NETWORKS)}
    manifest = Manifest(
        name=str(order.name),
        version=_checked("--version", order.version or staged.version or "1.0"),
        litebd_version=litebd.__version__,
        policy=shipped("probes"),  # until its witness is known
        settings=settings.model_copy(update=names | {"outputs": kind or settings.outputs}),
        classifier=trial.spec,
        classes=len(labels),
        origin=staged.origin,
        upscaler_file=upscaler,
        checksums={name: sha256(folder / name) for name in stored_files(folder)},
        packages={name: _version(name) for name in packages},
    )
    return manifest, trial


def _store_networks(order: Order, settings: Settings, revision: Revision | None, folder: Path) -> str:
    """Put the defense's own networks in `folder`, and return the upscaler's name there."""
    kept = revision.kept_files(settings, order.settings) if revision else {}
    for name in set(revision.earlier.defense_files().values() if revision else ()) - set(kept.values()):
        (folder / name).unlink()
    for key, name in OPTIONAL_NETWORKS.items():
        if key not in kept and (path := network_file(key, getattr(settings, key))):
            shutil.copyfile(path, folder / name)
    if "upscaler" in kept:
        return kept["upscaler"]
    upscaler = upscaler_file(settings.upscaler)
    return shutil.copyfile(upscaler, folder / f"upscaler{upscaler.suffix}").name


def _try_classifier(
    order: Order, revision: Revision | None, folder: Path, device: torch.device
) -> tuple[Staged, Trial]:
    source, files = replace(order.source, needs_labels=not order.labels), folder / CLASSIFIER_FOLDER
    try:
        staged = revision.staged(source, folder) if revision else stage(source, files)
        if source.output:
            staged = replace(staged, network=staged.network.model_copy(update={"output": source.output}))
        return staged, try_out(staged, order.preprocessing, files, device, choose=not revision or revision.new_weights)
    except LiteBDError, OSError:
        raise
    except Exception as error:  # every format's reader has errors of its own
        detail = " ".join(str(error).split())[:400]
        raise LiteBDError(f"{source.location} cannot be loaded: {type(error).__name__}: {detail}") from error


def _version(package: str) -> str:
    distribution = metadata.packages_distributions()[package][0] if package == "onnxruntime" else package
    return metadata.version(distribution)
