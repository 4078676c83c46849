"""All that needs a GPU, with no Java and no network: check its answers against the CPU's, run the handler, benchmark.

Other options go to the benchmark.
"""

import argparse
import json
import tempfile
import time
import zipfile
from pathlib import Path
from typing import Any
from unittest.mock import Mock

import torch
from ts.context import Context, RequestProcessor

from handlers.endpoint import Endpoint
from litebd.archive.building import Order, build_archive
from litebd.archive.demo import with_demo
from litebd.archive.opening import choose_device, open_archive
from litebd.files import DEMO
from litebd.images import decode, encode_png, to_tensor
from litebd.suspect.sources import Source
from loadtest import bench


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    options, rest = parser.parse_known_args()
    device = choose_device(options.device)
    pixels = _varied_samples(1024)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        archive, _ = build_archive(with_demo(Order(Source("demo"), "demo", device="cpu")), folder)
        expected, found = (open_archive(archive, name).defense(pixels) for name in ("cpu", str(device)))
        with zipfile.ZipFile(archive) as contents:
            contents.extractall(folder)
        served = _through_the_handler(folder, device, [encode_png(image) for image in pixels])

    checks = {
        "labels": (found.labels.cpu() == expected.labels).float().mean().item(),
        "verdicts": (found.purified.cpu() == expected.purified).float().mean().item(),
        "the handler's labels": (torch.tensor(served) == expected.labels).float().mean().item(),
    }
    print(f"Agreement with the CPU: {checks}")
    bench.main(["--device", str(device), *rest])
    if min(checks.values()) < 0.99:
        raise SystemExit("under 99% of the answers agree with the CPU's")


def _varied_samples(count: int) -> torch.Tensor:
    samples = torch.stack(
        [to_tensor(decode(path.read_bytes()).convert("L")) for path in sorted(DEMO.glob("samples/*"))]
    )
    torch.manual_seed(0)
    pixels = samples[torch.arange(count) % len(samples)] * torch.empty(count, 1, 1, 1).uniform_(0.5, 1)
    return (pixels + 4 * torch.randn_like(pixels)).round().clamp(0, 255) / 255


def _through_the_handler(folder: Path, device: torch.device, bodies: list[bytes]) -> list[int]:
    context: Any = Context("demo", str(folder), None, 32, device.index, "0.12.0", metrics=Mock())
    endpoint, labels, start = Endpoint(context), [], time.perf_counter()
    for first in range(0, len(bodies), 32):
        rows = [{"body": body} for body in bodies[first : first + 32]]
        context.request_processor = [RequestProcessor({}) for _ in rows]
        labels += [json.loads(answer)["class_index"] for answer in endpoint.handle(rows, context)]
    print(f"The handler answered {len(bodies) / (time.perf_counter() - start):.0f} images a second")
    return labels


if __name__ == "__main__":
    main()
