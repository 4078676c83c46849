"""Time the defense in process on clean images, against Lite-BD as its authors run it."""

import argparse
import resource
import statistics
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from litebd import Defense
from litebd.archive.opening import choose_device
from litebd.lab.victims.attacks import TARGET
from litebd.lab.victims.networks import build_network
from litebd.lab.victims.workshop import NO_BACKDOOR, VictimId, Workshop
from litebd.speedups.heap import reuse_freed_memory
from litebd.speedups.rewriting import for_inference
from loadtest import reference
from loadtest.hardware import RESULTS, save
from loadtest.turns import Task, run_in_turns

Row = dict[str, Any]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the lab's data; without it, untrained networks and made-up images")
    parser.add_argument("--realesrgan", type=Path, help="its weights; without them, random ones, which take as long")
    parser.add_argument("--device")
    parser.add_argument("--images", type=int, default=1024, help="at 32x32; the slower rows take a share of this")
    parser.add_argument("--output", type=Path, default=RESULTS)
    options = parser.parse_args(argv)
    reuse_freed_memory()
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
    fast, few = for_inference(network, pixels[:2]), pixels[: max(2, len(pixels) // 32)]
    bare, default = Defense(fast, rule="none"), Defense(fast, seed=0)
    paper_options: dict[str, Any] = {"rule": "paper", "upscaler": weights, "scale": 0.5, "seed": 0}
    batched, alone, paper = "default, batch of 32", "default, one image", "paper, Real-ESRGAN, batch of 32"
    tasks = {
        "bare classifier, batch of 32": Task(bare, pixels.split(32)),
        "bare classifier, one image": Task(bare, pixels[: 8 * len(few)].split(1)),
        batched: Task(default, pixels.split(32)),
        alone: Task(default, pixels.split(1)),
        paper: Task(Defense(fast, **paper_options), pixels[: 4 * len(few)].split(32)),
    }
    if not pixels.is_cpu:
        tasks["default, batch of 512"] = Task(default, pixels.split(512))
    rows = _against_baseline(tasks, network, few, weights)
    plain_paper = Defense(network, **paper_options)
    plain_labels = torch.cat([plain_paper(batch).labels for batch in tasks[paper].batches])
    rows[alone]["agreement_with_batched"] = _agreement(_labels(tasks[alone]), _labels(tasks[batched]))
    rows[paper]["agreement_with_plain_network"] = _agreement(_labels(tasks[paper]), plain_labels)
    return {f"32: {name}": row for name, row in rows.items()}


def _large(network: nn.Module, pixels: Tensor, weights: Path) -> dict[str, Row]:
    fast = for_inference(network, pixels[:2])
    tasks = {
        "bare classifier, batch of 8": Task(Defense(fast, rule="none"), pixels.split(8)),
        "default, batch of 8": Task(Defense(fast, seed=0), pixels.split(8)),
    }
    rows = _against_baseline(tasks, network, pixels[: max(1, len(pixels) // 8)], weights)
    return {f"224: {name}": row for name, row in rows.items()}


def _against_baseline(tasks: dict[str, Task], network: nn.Module, pixels: Tensor, weights: Path) -> dict[str, Row]:
    """The baseline's median image takes all 50 band queries. Its mean includes those that Stage 1 relabels."""
    upsampler = reference.real_esrganer(weights, pixels.device)
    plain = network.to(memory_format=torch.contiguous_format)
    baseline = Task(lambda batch: reference.purify(plain, upsampler, batch[0], TARGET), pixels.split(1))
    bare = Task(plain, pixels.split(1) * 8)
    run_in_turns(baseline, bare, *tasks.values())
    median, mean = statistics.median(baseline.seconds), statistics.fmean(baseline.seconds)
    row = {
        "ms": _ms(median),
        "mean_ms": _ms(mean),
        "over_its_bare_classifier": round(median / statistics.median(bare.seconds)),
        "images": len(pixels),
    }
    return {"baseline": row} | {name: _defended(task, median, mean) for name, task in tasks.items()}


def _defended(task: Task, baseline_median: float, baseline_mean: float) -> Row:
    images, steps = sum(map(len, task.batches)), Counter[str]()
    seconds = sum(task.seconds) / images
    for answers in task.results:
        steps.update(answers.seconds)
    return {
        "ms": _ms(seconds),
        "speed_up": round(baseline_median / seconds, 1),
        "speed_up_over_mean": round(baseline_mean / seconds, 1),
        "queries": round(sum(answers.queries.sum().item() for answers in task.results) / images, 2),
        "ms_by_step": {step: _ms(total / images) for step, total in steps.items()},
        "images": images,
    }


def _labels(task: Task) -> Tensor:
    return torch.cat([answers.labels for answers in task.results])


def _agreement(first: Tensor, second: Tensor) -> float:
    return round((first == second).float().mean().item(), 4)


def _ms(seconds: float) -> float:
    return round(1e3 * seconds, 2)


if __name__ == "__main__":
    main()
