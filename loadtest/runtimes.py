"""Time our packed layers against torch's own, ONNX Runtime and OpenVINO, all in full precision.

The weights are random, which takes as long. OpenVINO is timed if it is installed.
"""

import argparse
import io
import statistics
import time
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import onnxruntime
import psutil
import timm
import torch
from torch import Tensor, nn

from litebd.lab.victims.networks import build_network
from litebd.speedups.heap import reuse_freed_memory
from litebd.speedups.rewriting import rewritten
from loadtest.hardware import RESULTS, save
from loadtest.tables import print_table
from loadtest.turns import Task, run_in_turns

Run = Callable[[Tensor], Any]


def _torch(network: nn.Module, _: Tensor) -> Run:
    """Folded and channels-last, but with torch's own layers."""
    fast = rewritten(network)
    for layer in fast.modules():
        layer.__class__ = next((kind for kind in (nn.Conv2d, nn.Linear) if isinstance(layer, kind)), type(layer))
    return fast


def _exported(network: nn.Module, sample: Tensor) -> bytes:
    """By tracing, which is the quicker of torch's two exporters."""
    file: Any = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network, (sample,), file, input_names=["x"], dynamic_axes={"x": {0: "n"}}, dynamo=False)
    return bytes(file.getvalue())


def _onnx_runtime(network: nn.Module, sample: Tensor) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # torch needs the cores next
    session = onnxruntime.InferenceSession(_exported(network, sample), options, ["CPUExecutionProvider"])
    return lambda pixels: session.run(None, {"x": pixels.contiguous().numpy()})[0]


def _openvino(network: nn.Module, sample: Tensor) -> Run:
    import openvino

    core, settings = (
        openvino.Core(),
        {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": torch.get_num_threads()},
    )
    model = core.compile_model(core.read_model(_exported(network, sample)), "CPU", settings)
    return lambda pixels: model(pixels.contiguous().numpy())[0]


def _timed(network: nn.Module, side: int, sizes: tuple[int, ...], passes: int) -> list[dict[str, Any]]:
    runtimes: dict[str, Callable[[nn.Module, Tensor], Run]]
    runtimes = {"packed": lambda plain, _: rewritten(plain), "torch": _torch, "ONNX Runtime": _onnx_runtime}
    runtimes |= {"OpenVINO": _openvino} if find_spec("openvino") else {}
    pixels, rows, tasks = torch.rand(max(sizes), 3, side, side), [], []
    for name, load in runtimes.items():
        start, held = time.perf_counter(), psutil.Process().memory_info().rss
        run = load(network, pixels[:2])
        run(pixels[:1])
        seconds, added = time.perf_counter() - start, psutil.Process().memory_info().rss - held
        rows.append({"runtime": name, "start_seconds": round(seconds, 2), "added_mib": added // 2**20})
        tasks.append([Task(run, [pixels[:n]] * passes) for n in sizes])
    run_in_turns(*(task for each in tasks for task in each))
    for row, each in zip(rows, tasks, strict=True):
        row["ms"] = {n: round(1e3 * statistics.median(t.seconds) / n, 2) for n, t in zip(sizes, each, strict=True)}
    return rows


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--passes", type=int, default=7)
    parser.add_argument("--output", type=Path, default=RESULTS)
    options = parser.parse_args()
    reuse_freed_memory()
    subjects = {
        "ResNet-50, 224×224": (timm.create_model("resnet50"), 224, (1, 5)),
        "ResNet-18, 32×32": (build_network("resnet18-fine", 3, 10, pretrained=False), 32, (1, 32)),
    }
    found = {name: _timed(net.eval(), side, sizes, options.passes) for name, (net, side, sizes) in subjects.items()}
    print_table(
        ["Network", "Runtime", "ms, one image", "ms an image in a batch", "Start-up, s", "Memory added, MiB"],
        [
            [name, row["runtime"], *row["ms"].values(), row["start_seconds"], row["added_mib"]]
            for name, rows in found.items()
            for row in rows
        ],
    )
    print(f"\nWrote {save(options.output, 'runtimes', torch.device('cpu'), {'networks': found})}")


if __name__ == "__main__":
    main()
