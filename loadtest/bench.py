"""Time the defense in process on clean images, against Lite-BD as its authors run it."""

import argparse
import resource
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from litebd import Defense
from litebd.bundle.opening import choose_device
from litebd.lab.attacks import TARGET
from litebd.lab.networks import build_network
from litebd.lab.victims import NO_BACKDOOR, VictimId, Workshop
from litebd.speedups import for_inference
from loadtest import reference
from loadtest.hardware import RESULTS, save

T = TypeVar("T")
Row = dict[str, Any]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the lab's data; without it, untrained networks and made-up images")
    parser.add_argument("--realesrgan", type=Path, help="its weights; without them, random ones, which take as long")
    parser.add_argument("--device")
    parser.add_argument("--images", type=int, default=1024, help="at 32x32; the slower rows take a share of this")
    parser.add_argument("--output", type=Path, default=RESULTS)
    options = parser.parse_args(argv)
    device = choose_device(options.device)
    if not options.data:
        print("UNTRAINED networks: no probe shakes their answers, so the default rule's figures are its best case.")

    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        weights = options.realesrgan or Path(folder) / "random.pth"
        if not options.realesrgan:
            torch.save({"params_ema": reference.rrdbnet().state_dict()}, weights)
        small = _small(*_subject(options.data, "cifar10", options.images, device), weights)
        large = _large(*_subject(options.data, "photos", max(4, options.images // 16), device), weights)
    rows = small | large
    for name, row in rows.items():
        print(f"{name:38}", ", ".join(f"{key} {value}" for key, value in row.items()))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    result = {
        "trained": bool(options.data),
        "random_realesrgan": not options.realesrgan,
        "peak_mib": peak,
        "rows": rows,
    }
    if device.type == "cuda":
        result["peak_gpu_mib"] = torch.cuda.max_memory_allocated() // 2**20
    print(f"Peak memory {peak} MiB, baseline included. Wrote {save(options.output, 'bench', device, result)}")


def _subject(data: Path | None, name: str, count: int, device: torch.device) -> tuple[nn.Module, Tensor]:
    which = VictimId(name, NO_BACKDOOR)
    if data:
        workshop = Workshop(data, device=str(device))
        with torch.enable_grad():
            return workshop.victim(which).network, workshop.dataset(name).report.pixels[:count].to(device) / 255
    torch.manual_seed(0)
    side, classes = (32, 10) if name == "cifar10" else (224, 1000)
    pixels = (F.interpolate(torch.rand(count, 3, 8, 8), side, mode="bilinear") * 255).round() / 255
    return build_network(which.recipe.architecture, 3, classes, pretrained=False).eval().to(device), pixels.to(device)


def _small(network: nn.Module, pixels: Tensor, weights: Path) -> dict[str, Row]:
    fast, count = for_inference(network, pixels[:2]), len(pixels)
    few = pixels[: max(2, count // 32)]
    baseline = _baseline(network, few, weights)
    batched, batched_labels = _defended(Defense(fast, seed=0), pixels, 32, baseline)
    alone, alone_labels = _defended(Defense(fast, seed=0), pixels, 1, baseline)
    paper_options: dict[str, Any] = {"rule": "paper", "upscaler": weights, "scale": 0.5, "seed": 0}
    paper, paper_labels = _defended(Defense(fast, **paper_options), few, 32, baseline)
    rows = {
        "32: baseline": baseline,
        "32: bare classifier, batch of 32": _defended(Defense(fast, rule="none"), pixels[: 8 * len(few)], 32, baseline)[
            0
        ],
        "32: bare classifier, one image": _defended(Defense(fast, rule="none"), few, 1, baseline)[0],
        "32: default, batch of 32": batched,
        "32: default, one image": alone | {"agreement_with_batched": _agreement(alone_labels, batched_labels)},
        "32: paper, Real-ESRGAN, batch of 32": paper
        | {"agreement_with_plain_network": _agreement(paper_labels, Defense(network, **paper_options)(few).labels)},
    }
    if not pixels.is_cpu:
        rows["32: default, batch of 512"] = _defended(Defense(fast, seed=0), pixels, 512, baseline)[0]
    return rows


def _large(network: nn.Module, pixels: Tensor, weights: Path) -> dict[str, Row]:
    fast = for_inference(network, pixels[:2])
    baseline = _baseline(network, pixels[: max(1, len(pixels) // 16)], weights)
    return {
        "224: baseline": baseline,
        "224: bare classifier, batch of 8": _defended(Defense(fast, rule="none"), pixels[:16], 8, baseline)[0],
        "224: default, batch of 8": _defended(Defense(fast, seed=0), pixels, 8, baseline)[0],
    }


def _baseline(network: nn.Module, pixels: Tensor, weights: Path) -> Row:
    """The median is an image that takes all 50 band queries. The mean includes those that Stage 1 relabels."""
    upsampler = reference.real_esrganer(weights, pixels.device)
    reference.stage_1(upsampler, pixels[0, :, :32, :32])
    plain = network.to(memory_format=torch.contiguous_format)
    bare = statistics.median(seconds for seconds, _ in _timed(plain, [pixels[:1]] * 9))
    times = [seconds for seconds, _ in _timed(lambda image: reference.purify(plain, upsampler, image, TARGET), pixels)]
    median = statistics.median(times)
    return {
        "ms": _ms(median),
        "mean_ms": _ms(statistics.fmean(times)),
        "over_its_bare_classifier": round(median / bare),
        "images": len(times),
    }


def _defended(defense: Defense, pixels: Tensor, batch: int, baseline: Row) -> tuple[Row, Tensor]:
    defense(pixels[: min(batch, 8)].flip(-2))  # warms up on images that are not timed
    runs = _timed(defense, pixels.split(batch))
    seconds, steps = sum(elapsed for elapsed, _ in runs) / len(pixels), Counter[str]()
    for _, answers in runs:
        steps.update(answers.seconds)
    row = {
        "ms": _ms(seconds),
        "speed_up": round(baseline["ms"] / (1e3 * seconds), 1),
        "speed_up_over_mean": round(baseline["mean_ms"] / (1e3 * seconds), 1),
        "queries": round(sum(answers.queries.sum().item() for _, answers in runs) / len(pixels), 2),
        "ms_by_step": {step: _ms(total / len(pixels)) for step, total in steps.items()},
        "images": len(pixels),
    }
    return row, torch.cat([answers.labels for _, answers in runs])


def _timed(function: Callable[[Tensor], T], inputs: Iterable[Tensor]) -> list[tuple[float, T]]:
    runs = []
    for each in inputs:
        start = time.perf_counter()
        result = function(each)
        if each.is_cuda:
            torch.cuda.synchronize()
        runs.append((time.perf_counter() - start, result))
    return runs


def _agreement(first: Tensor, second: Tensor) -> float:
    return round((first == second).float().mean().item(), 4)


def _ms(seconds: float) -> float:
    return round(1e3 * seconds, 2)


if __name__ == "__main__":
    main()
