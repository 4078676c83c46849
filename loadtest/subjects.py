"""Build the archives and the traffic that the benchmarks share.

Run it again after changing the code, which an archive carries. The calibrations and the images are then kept.
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from litebd.archive.opening import open_archive
from litebd.cli.main import main as litebd
from litebd.evaluation.triggers import poster
from litebd.images import decode, find_images, to_image, to_tensor
from litebd.serving.predictor import Prediction, Predictor
from loadtest import stand_ins
from loadtest.stock import build_stock
from loadtest.traffic import LARGE, SMALL, Traffic, as_jpeg

_CALIBRATION_IMAGES = 400
_LARGE_IMAGES = 50
_CANDIDATES, _SLOW_IMAGES = 16, 4
_MARKER = "subjects.txt"


class Subject(BaseModel):
    """`folder` has defended.mar and none.mar, and at 224x224 stock.mar."""

    title: str
    folder: Path
    side: int
    traffic: dict[str, Traffic]  # by the files' size, smallest first
    build_seconds: float | None = None  # of the calibrated archive, if this run calibrated it


@dataclass(frozen=True)
class _Recipe:
    title: str
    options: list[str]
    calibration: Path
    traffic: dict[str, Traffic]  # its triggered images are candidates
    under_attack: int = 32  # the requests of one pass


def subjects_in(folder: Path, only: list[str] | None = None) -> list[Subject]:
    paths = [path for path in sorted(folder.glob("*/subject.json")) if not only or path.parent.name in only]
    if not paths:
        raise SystemExit(f"{folder} has no subjects; build them with `python -m loadtest.subjects`")
    return [Subject.model_validate_json(path.read_bytes()) for path in paths]


def add_subject_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, nargs="?", default=Path("reports/subjects"), help="default: %(default)s")
    parser.add_argument("--only", nargs="+", choices=("resnet50", "vit", "small"))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_subject_options(parser)
    parser.add_argument("--photos", type=Path, help="ImageNet photos in train/ and test/; without them, stand-ins")
    parser.add_argument("--small", type=Path, help="a 32x32 victim from `litebd lab export`; without it, a stand-in")
    parser.add_argument("--witness", help="that setting for the stand-ins; without it, encoders with random weights")
    options = parser.parse_args(argv)
    folder = options.folder.resolve()
    if any(folder.glob("*")) and not (folder / _MARKER).exists():
        raise SystemExit(f"{folder} holds other files; choose an empty folder")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).write_text("python -m loadtest.subjects made this folder, and may replace anything in it.\n")
    for name in options.only or ("resnet50", *["vit"] * bool(options.photos), "small"):
        if name == "small":
            _build(_small(folder, options.small, options.witness), folder / name)
        else:
            _build(_real_size(name, folder, options.photos, options.witness), folder / name)


def _real_size(name: str, folder: Path, photos: Path | None, witness: str | None) -> _Recipe:
    title, source, architecture, images, under_attack = {
        "resnet50": ("ResNet-50", "timm/resnet50.a1_in1k", "resnet50", 200, 32),
        "vit": ("ViT-B/16", "google/vit-base-patch16-224", "vit_base_patch16_224", 100, 12),
    }[name]
    options = ["--model", source]
    if photos is None:
        stand_ins.write_photos(photos := folder / "stand-in photos", 224, images)
        title, options = f"{title} stand-in", stand_ins.write_classifier(folder / name, architecture, 224, witness)
    tests = find_images([photos / "test"])
    traffic = {
        size: Traffic(
            _jpegs(tests[:count], folder / "photos" / size / "clean", size, triggered=False),
            _jpegs(tests[-_CANDIDATES:], folder / "photos" / size / "triggered", size, triggered=True),
        )
        for size, count in ((SMALL, images), (LARGE, _LARGE_IMAGES))
    }
    return _Recipe(title, options, photos / "train", traffic, under_attack)


def _small(folder: Path, victim: Path | None, witness: str | None) -> _Recipe:
    if victim is None:
        stand_ins.write_photos(photos := folder / "small" / "photos", 32, 200)
        clean = find_images([photos / "test"])
        traffic = Traffic(clean, _jpegs(clean[-_CANDIDATES:], photos / "triggered", SMALL, triggered=True))
        options = stand_ins.write_classifier(folder / "small", "resnet18", 32, witness)
        return _Recipe("ResNet-18 stand-in", options, photos / "train", {"3 KB": traffic})
    victim = victim.resolve()
    clean, triggered = (sorted(find_images([victim / kind]), key=lambda p: p.name) for kind in ("clean", "triggered"))
    options = ["--model", str(victim), "--arch", f"{victim / 'model.py'}:Victim", "--trust-model-code"]
    options += ["--input-size", "32", "--mean", "0", "--std", "1"]
    return _Recipe(
        "ResNet-18", options, victim / "calibration", {"3 KB": Traffic(clean[:500], triggered[:_CANDIDATES])}
    )


def _jpegs(sources: list[Path], folder: Path, size: str, triggered: bool) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)

    def write(source: Path) -> Path:
        if not (path := folder / f"{source.stem}.jpg").exists():
            photo = decode(source.read_bytes())
            photo = to_image(poster(to_tensor(photo)[None] / 255)[0].clamp(0, 1)) if triggered else photo
            path.write_bytes(as_jpeg(photo, size))
        return path

    with ThreadPoolExecutor(1 if triggered else None) as threads:  # a trigger may draw numbers
        return list(threads.map(write, sources))


def _build(recipe: _Recipe, folder: Path) -> None:
    def archive(name: str, *options: str) -> None:
        if litebd(["archive", *options, "--name", name, "--export-path", str(folder), "--force"]):
            raise SystemExit(f"{folder / name}.mar could not be built; to calibrate afresh, delete {folder}")

    start, seconds = time.perf_counter(), None
    if (defended := folder / "defended.mar").exists():
        archive("defended", "--model", str(defended))
    else:
        with tempfile.TemporaryDirectory() as chosen:
            for index, path in enumerate(sorted(find_images([recipe.calibration]), key=lambda p: p.name)):
                if index < _CALIBRATION_IMAGES:
                    (Path(chosen) / f"{index}{path.suffix}").symlink_to(path.resolve())
            archive("defended", *recipe.options, "--set", "seed=benchmark", "--calibrate", chosen)
        seconds = round(time.perf_counter() - start, 1)
    archive("none", *recipe.options, "--set", "rule=none", "--set", "witness=none")
    predictor = Predictor(open_archive(defended))
    if (side := predictor.preprocessing.size[0]) == 224 and not (folder / "stock.mar").exists():
        build_stock(folder / "none.mar", folder / "stock.mar")
    traffic = {
        size: Traffic(each.clean, _slowest(predictor, each.triggered, recipe.under_attack))
        for size, each in recipe.traffic.items()
    }
    subject = Subject(title=recipe.title, folder=folder, side=side, traffic=traffic, build_seconds=seconds)
    (folder / "subject.json").write_text(subject.model_dump_json())


def _slowest(predictor: Predictor, candidates: list[Path], count: int) -> list[Path]:
    """As an attacker would choose them: those that take the most queries, and of them first those that are purified."""
    outcomes = zip(candidates, predictor.predict(path.read_bytes() for path in candidates), strict=True)
    every = 1 + len(predictor.manifest.policy.probes)
    costs = {
        path: (min(each.queries, every), each.stage > 0) for path, each in outcomes if isinstance(each, Prediction)
    }
    if (most := max(costs.values())[0]) < every:
        print(f"No image in {candidates[0].parent} takes all {every} queries, so the WORST CASE IS NOT MEASURED.")
    slow = [path for path, (queries, _) in costs.items() if queries == most]
    chosen = sorted(slow, key=costs.__getitem__, reverse=True)[:_SLOW_IMAGES]
    return (chosen * count)[:count]


if __name__ == "__main__":
    main()
