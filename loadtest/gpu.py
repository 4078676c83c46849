"""All that needs a GPU, offline: its tests, its agreement with the CPU, the benchmark, and TorchServe under load.

It uses the subjects in the folder, and builds stand-ins there if it has none.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch import Tensor

from litebd.archive.building import Order, build_archive
from litebd.archive.demo import with_demo
from litebd.archive.opening import choose_device, open_archive
from litebd.files import DEMO
from litebd.images import decode, to_tensor
from litebd.suspect.staged import Source
from loadtest import subjects
from loadtest.hardware import RESULTS, save
from loadtest.tables import print_table

LEAST_AGREEMENT = 0.995
_TESTS = ("tests/defense/test_defense.py", "tests/defense/test_graphs.py", "-k", "gpu or cuda")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    subjects.add_subject_options(parser)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--output", type=Path, default=RESULTS)
    options = parser.parse_args()
    start, device = time.perf_counter(), choose_device(options.device)
    chosen = [str(options.folder), "--only", *(options.only or ("resnet50", "small"))]
    passed = {"the tests": _succeeds("pytest", "-q", *_TESTS)}
    if not any(options.folder.glob("*/subject.json")):
        subjects.main(chosen)

    with tempfile.TemporaryDirectory() as folder:
        demo, _ = build_archive(with_demo(Order(Source("demo"), "demo", device="cpu")), Path(folder))
        found = {"the demo": _agreement(demo, device, _varied_samples(1024))}
    for subject in subjects.subjects_in(options.folder, chosen[2:]):
        traffic = next(iter(subject.traffic.values()))
        found[subject.title] = _agreement(
            subject.folder / "defended.mar", device, [*traffic.clean, *{*traffic.triggered}]
        )
    heads = ["Model", "Images", "Same label as on the CPU, %", "Graphs", "Networks left plain"]
    print_table(heads, [[title, *row.values()] for title, row in found.items()])
    save(options.output, "agreement", device, {"models": found})
    passed["the agreement"] = all(row["same_label_percent"] >= 100 * LEAST_AGREEMENT for row in found.values())

    timing = [*chosen, "--seconds", "2", "--output", str(options.output)]
    passed["the benchmark"] = _succeeds("loadtest.bench", *timing, "--device", str(device))
    passed["the load test"] = _succeeds("loadtest.served", *timing)
    failed = [name for name, good in passed.items() if not good]
    print(f"\nIt took {time.perf_counter() - start:.0f} seconds. Failed: {', '.join(failed) or 'nothing'}.")
    return int(bool(failed))


def _succeeds(module: str, *arguments: str) -> bool:
    """In a process of its own, so that a CUDA error in one part spares the rest."""
    return subprocess.run([sys.executable, "-m", module, *arguments]).returncode == 0


def _agreement(archive: Path, device: torch.device, images: Tensor | list[Path]) -> dict[str, float]:
    on_cpu, there = open_archive(archive, "cpu"), open_archive(archive, str(device))
    pixels = (
        images if isinstance(images, Tensor) else torch.stack([on_cpu.pixels(path.read_bytes()) for path in images])
    )
    same = torch.cat([on_cpu.defense(batch).labels == there.defense(batch).labels.cpu() for batch in pixels.split(32)])
    return {
        "images": len(same),
        "same_label_percent": round(100 * float(same.float().mean()), 2),
        "graphs": sum(len(each.graphs) for each in there.graphs),
        "plain": sum(not each.enabled for each in there.graphs),
    }


def _varied_samples(count: int) -> Tensor:
    samples = torch.stack(
        [to_tensor(decode(path.read_bytes()).convert("L")) for path in sorted(DEMO.glob("samples/*"))]
    )
    torch.manual_seed(0)
    pixels = samples[torch.arange(count) % len(samples)] * torch.empty(count, 1, 1, 1).uniform_(0.5, 1)
    return (pixels + 4 * torch.randn_like(pixels)).round().clamp(0, 255) / 255


if __name__ == "__main__":
    sys.exit(main())
