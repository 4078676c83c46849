"""Load a stored classifier as a function from pixels to scores."""

import importlib.util
import logging
import sys
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from litebd.errors import LiteBDError
from litebd.extras import require
from litebd.outputs import main_output
from litebd.speedups.rewriting import for_inference
from litebd.suspect.preprocessing import Preprocessing
from litebd.suspect.small_cnn import small_cnn
from litebd.suspect.spec import PROGRAM_FILES, WEIGHTS_FILE, ClassifierSpec, Network

Forward = Callable[[Tensor], Any]


class Classifier:
    """Maps (N, C, H, W) pixels in 0-1 to (N, classes) scores or (N,) labels. It owns the normalisation."""

    def __init__(self, forward: Forward, preprocessing: Preprocessing, device: torch.device) -> None:
        self._forward = forward
        self._mean, self._std = (
            torch.tensor(values, device=device).view(-1, 1, 1) for values in (preprocessing.mean, preprocessing.std)
        )

    def __call__(self, pixels: Tensor) -> Tensor:
        with torch.jit.optimized_execution(False):  # type: ignore[attr-defined]  # TorchScript would stall on each new shape
            return main_output(self._forward(((pixels - self._mean) / self._std).contiguous()))


def load_classifier(spec: ClassifierSpec, folder: Path, device: torch.device) -> Classifier:
    """The network as it runs in service. The caller has checked that the user trusts one with `runs_code`."""
    forward, inputs = load_network(spec.network, folder, device), spec.preprocessing
    if isinstance(forward, nn.Module) and spec.network.format in ("weights", "python", "torchscript"):
        sample = torch.randn(2, inputs.channels, *inputs.size, generator=torch.Generator().manual_seed(0))
        forward = for_inference(forward, sample.to(device))
    return Classifier(forward, inputs, device)


def load_network(network: Network, folder: Path, device: torch.device) -> Forward:
    if network.format == "onnx":
        return _onnx(folder / PROGRAM_FILES["onnx"], device)
    if network.format == "transformers":
        return _transformers(folder, network.custom_code).to(device)
    with warnings.catch_warnings(action="ignore"):  # both formats warn on every load
        if network.format == "torchscript":
            script: nn.Module = torch.jit.load(folder / PROGRAM_FILES["torchscript"], device)
            return script.float().eval()
        if network.format == "export":
            from torch.export.passes import move_to_device_pass

            return move_to_device_pass(torch.export.load(folder / PROGRAM_FILES["export"]), device).module()
    module = build(network, folder)
    module.load_state_dict(load_file(folder / WEIGHTS_FILE))
    return module.eval().to(device)


def build(network: Network, folder: Path) -> nn.Module:
    """The network's architecture, without its weights."""
    library, _, name = str(network.architecture).rpartition(":")
    module: nn.Module
    if network.format == "python":
        module = import_class(folder / library, name)()
    elif library == "timm" and require("timm").is_model(name) and not _reaches_files(network.arguments):
        module = require("timm").create_model(name, pretrained=False, **network.arguments)
    elif library == "torchvision" and not _reaches_files(network.arguments):
        module = require("torchvision").models.get_model(name, weights=None, **network.arguments)
    elif (library, name) == ("litebd", "small_cnn"):
        module = small_cnn(**network.arguments)
    else:
        raise LiteBDError(f"{network.architecture} is not a known architecture, or its arguments name other files")
    return module


def import_class(path: Path, name: str) -> type[nn.Module]:
    """Run a model file, and return the module class called `name`, or its only one."""
    spec = importlib.util.spec_from_file_location(f"suspect_{path.stem}", path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))  # ahead of a worker's own folder, which has a `utils` too
    spec.loader.exec_module(module)
    defined = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, nn.Module) and value.__module__ == spec.name
    }
    if name in defined or (not name and len(defined) == 1):
        return defined[name or next(iter(defined))]
    raise LiteBDError(f"{path.name} defines {', '.join(defined) or 'no module'}; choose with --arch {path.name}:CLASS")


def _reaches_files(arguments: Mapping[str, Any]) -> bool:
    return any(word in key for key in arguments for word in ("pretrained", "checkpoint", "cache", "weights"))


def _transformers(folder: Path, trusted: bool) -> nn.Module:
    transformers = require("transformers")
    transformers.logging.disable_progress_bar()
    model, report = transformers.AutoModelForImageClassification.from_pretrained(
        folder, trust_remote_code=trusted, local_files_only=True, dtype=torch.float32, output_loading_info=True
    )
    if report["missing_keys"]:
        raise LiteBDError(
            f"this is not a trained image classifier: it has no weights for {min(report['missing_keys'])}"
        )
    network: nn.Module = model.eval()
    return network


def _onnx(path: Path, device: torch.device) -> Forward:
    runtime = require("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # torch needs the cores next
    providers: list[Any] = ["CPUExecutionProvider"]
    if device.type == "cuda" and "CUDAExecutionProvider" not in runtime.get_available_providers():
        logging.getLogger(__name__).warning("litebd: the ONNX model runs on the CPU; install onnxruntime-gpu")
    elif device.type == "cuda":
        providers.insert(0, ("CUDAExecutionProvider", {"device_id": device.index or 0}))
    session = runtime.InferenceSession(path, options, providers)
    port = session.get_inputs()[0]
    dtype = {"tensor(float16)": torch.float16, "tensor(double)": torch.float64}.get(port.type, torch.float32)
    order = (0, 2, 3, 1) if is_channels_last(port.shape) else (0, 1, 2, 3)

    def forward(inputs: Tensor) -> Tensor:
        outputs = session.run(None, {port.name: inputs.permute(order).to("cpu", dtype).contiguous().numpy()})
        return torch.from_numpy(outputs[0]).to(inputs.device)

    return forward


def is_channels_last(shape: list[Any]) -> bool:
    return shape[-1] in (1, 3) and shape[1] not in (1, 3)
