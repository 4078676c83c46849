"""Check that archives give the same labels on a device as on the CPU."""

import argparse
import logging
import sys
import tempfile
from pathlib import Path

import torch
from torch import Tensor

from litebd.archive.building import Order, build_archive
from litebd.archive.demo import with_demo
from litebd.archive.opening import choose_device, open_archive
from litebd.files import DEMO
from litebd.images import decode, to_tensor
from litebd.suspect.staged import Source
from loadtest.hardware import RESULTS, save
from loadtest.subjects import add_subject_options, subjects_in
from loadtest.tables import print_table

LEAST_AGREEMENT = 0.995


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_subject_options(parser)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--output", type=Path, default=RESULTS)
    options = parser.parse_args()
    device = choose_device(options.device)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("litebd").setLevel(logging.INFO)  # it names each speed-up that is left out
    with tempfile.TemporaryDirectory() as folder:
        demo, _ = build_archive(with_demo(Order(Source("demo"), "demo", device="cpu")), Path(folder))
        found = {"the demo": _agreement(demo, device, _varied_samples(1024))}
    for subject in subjects_in(options.folder, options.only):
        traffic = next(iter(subject.traffic.values()))
        images = [*traffic.clean, *{*traffic.triggered}]
        found[subject.title] = _agreement(subject.folder / "defended.mar", device, images)
    heads = ["Model", "Images", "Same label as on the CPU, %", "Graphs", "Networks left plain"]
    print_table(heads, [[title, *row.values()] for title, row in found.items()])
    save(options.output, "agreement", device, {"models": found})
    return int(any(row["same_label_percent"] < 100 * LEAST_AGREEMENT for row in found.values()))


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
