"""Load a stored classifier as a function from pixels to scores."""

import copy
import importlib.util
import logging
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from litebd.errors import LiteBDError
from litebd.extras import require
from litebd.outputs import main_output
from litebd.speedups.precision import has_bfloat16, scores_agree, tf32
from litebd.speedups.rewriting import attempt, for_inference, rewritten
from litebd.speedups.samples import sample_images
from litebd.suspect.onnx_models import load_onnx
from litebd.suspect.preprocessing import Preprocessing
from litebd.suspect.small_cnn import small_cnn
from litebd.suspect.spec import PROGRAM_FILES, WEIGHTS_FILE, ClassifierSpec, Network
from litebd.torchscript import load_script, without_profiling

Forward = Callable[[Tensor], Any]
# What timm's loader needs of a published configuration. Other keys could point it at files and URLs.
TIMM_KEYS = ("tag", "num_classes", "input_size", "fixed_input_size", "first_conv", "classifier", "label_offset")
_SAMPLES = 4
logger = logging.getLogger(__name__)


class Classifier:
    """Maps (N, C, H, W) pixels in 0-1 to (N, classes) scores or (N,) labels. It owns the normalisation."""

    twin: Classifier | None = None  # the same network in bfloat16, where that is quicker and agrees
    uses_tf32 = False

    def __init__(
        self, forward: Forward, preprocessing: Preprocessing, device: torch.device, network: Network | None = None
    ) -> None:
        self._forward, self._bgr = forward, preprocessing.bgr
        self._output = network.output if network else None
        self._takes_first = bool(network and network.format == "onnx" and not network.output)
        self._mean, self._std = (
            torch.tensor(values, device=device).view(-1, 1, 1) for values in (preprocessing.mean, preprocessing.std)
        )

    def __call__(self, pixels: Tensor) -> Tensor:
        outputs = self.outputs(pixels)
        scores = torch.as_tensor(
            main_output(next(iter(outputs.values())) if self._takes_first else outputs, self._output)
        )
        if scores.ndim > 2 and scores[0].numel() == max(scores.shape[1:]):  # such as (N, classes, 1, 1)
            return scores.flatten(1)
        return scores.reshape(1, -1) if len(pixels) == 1 and scores.shape[:1] != (1,) else scores  # it was squeezed

    def outputs(self, pixels: Tensor) -> Any:
        with without_profiling(), tf32(pixels.device, self.uses_tf32):
            return self._forward(self.normalised(pixels))

    def in_bfloat16(self, network: nn.Module) -> Classifier:
        half, twin = rewritten(network, torch.bfloat16), copy.copy(self)
        twin._forward = lambda inputs: half(inputs.bfloat16())
        return twin

    def normalised(self, pixels: Tensor) -> Tensor:
        inputs = (pixels - self._mean) / self._std
        return (inputs.flip(1) if self._bgr else inputs).contiguous()


def load_classifier(
    spec: ClassifierSpec,
    folder: Path,
    device: torch.device,
    loaded: Forward | None = None,
    twin: bool = False,
    may_use_tf32: bool = False,
) -> Classifier:
    """The network as it runs in service. The caller has checked that the user trusts one with `runs_code`."""
    network, inputs = spec.network, spec.preprocessing
    with importable(network, folder):
        forward = plain = load_network(network, folder, device) if loaded is None else loaded
        if isinstance(forward, nn.Module) and network.format != "export":
            sample = torch.randn(2, inputs.channels, *inputs.size, generator=torch.Generator().manual_seed(0))
            forward = for_inference(forward, sample.to(device))
        classifier = Classifier(forward, inputs, device, network)
        if twin:
            classifier.twin = _twin(classifier, plain, inputs, device)
            logger.info("litebd: probes are asked in %s", "bfloat16" if classifier.twin else "full precision")
        if device.type == "cuda":
            may_use_tf32 &= network.format != "onnx"  # its session is made without
            classifier.uses_tf32 = may_use_tf32 and _agrees_in_tf32(classifier, inputs, device)
            logger.info("litebd: the classifier runs %s TF32", "with" if classifier.uses_tf32 else "without")
    return classifier


def _twin(classifier: Classifier, plain: Forward, inputs: Preprocessing, device: torch.device) -> Classifier | None:
    if has_bfloat16(device) and isinstance(plain, nn.Module):
        with attempt("a bfloat16 copy of the classifier"):
            twin = classifier.in_bfloat16(plain)
            _check_agreement(twin, classifier, inputs, device)
            return twin
    return None


def _agrees_in_tf32(classifier: Classifier, inputs: Preprocessing, device: torch.device) -> bool:
    with attempt("TF32"):
        rounding = copy.copy(classifier)
        rounding.uses_tf32 = True
        _check_agreement(rounding, classifier, inputs, device)
        return True
    return False


def _check_agreement(rough: Classifier, exact: Classifier, inputs: Preprocessing, device: torch.device) -> None:
    pixels = sample_images(_SAMPLES, inputs.channels, inputs.size).to(device) / 255
    if not scores_agree(rough(pixels), exact(pixels)):
        raise ArithmeticError("its scores differ, or are sigmoids")


@contextmanager
def importable(network: Network, folder: Path) -> Iterator[None]:
    """Let a model's code import its other files while it is loaded and first run."""
    if network.format == "python":
        sys.path.insert(0, str(folder))  # ahead of a worker's own folder, which has a `utils` too
    try:
        yield
    finally:
        if str(folder) in sys.path and network.format == "python":
            sys.path.remove(str(folder))


@torch.random.fork_rng(devices=[])  # building a network draws its first weights
def load_network(network: Network, folder: Path, device: torch.device) -> Forward:
    if network.format == "onnx":
        return load_onnx(folder, device)
    if network.format == "transformers":
        return _transformers(folder, network.custom_code).to(device)
    if network.format == "torchscript":
        return load_script(folder / PROGRAM_FILES["torchscript"], device)
    if network.format == "module":
        module: nn.Module = torch.load(folder / PROGRAM_FILES["module"], device, weights_only=False)
        return module.float().eval()
    if network.format == "export":
        from torch.export.passes import move_to_device_pass

        with warnings.catch_warnings(action="ignore"):  # it warns on every load
            return move_to_device_pass(torch.export.load(folder / PROGRAM_FILES["export"]), device).module()
    return build(network, folder, load_file(folder / WEIGHTS_FILE)).eval().to(device)


def build(network: Network, folder: Path, weights: dict[str, Tensor] | None = None) -> nn.Module:
    library, _, name = str(network.architecture).rpartition(":")
    module: nn.Module
    if network.format == "python":
        module = import_class(folder / library, name)()
    elif library == "timm" and require("timm").is_model(name) and not _reaches_files(network.arguments):
        if weights and network.pretrained_cfg is not None:
            return _loaded_by_timm(name, network.pretrained_cfg, network.arguments, weights)
        module = require("timm").create_model(name, pretrained=False, **network.arguments)
    elif library == "torchvision" and not _reaches_files(network.arguments):
        module = require("torchvision").models.get_model(name, weights=None, **network.arguments)
    elif (library, name) == ("litebd", "small_cnn"):
        module = small_cnn(**network.arguments)
    else:
        raise LiteBDError(f"{network.architecture} is not a known architecture, or its arguments name other files")
    if weights is not None:
        module.load_state_dict(weights)
    return module


def _loaded_by_timm(
    name: str, published: dict[str, Any], arguments: dict[str, Any], weights: dict[str, Tensor]
) -> nn.Module:
    """Its loader converts older layouts, and builds some networks differently when they are pretrained."""
    config = {key: value for key, value in published.items() if key in TIMM_KEYS} | {"state_dict": weights}
    module: nn.Module = require("timm").create_model(name, pretrained=True, pretrained_cfg=config, **arguments)
    vars(module).get("pretrained_cfg", {}).pop("state_dict", None)  # a second copy of the weights
    return module


def import_class(path: Path, name: str) -> type[nn.Module]:
    """Run a model file, and return the module class called `name`, or its only one."""
    spec = importlib.util.spec_from_file_location(f"suspect_{path.stem}", path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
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
    with _without_progress_bars(transformers.logging):
        model, report = transformers.AutoModelForImageClassification.from_pretrained(
            folder, trust_remote_code=trusted, local_files_only=True, dtype=torch.float32, output_loading_info=True
        )
    if report["missing_keys"]:
        raise LiteBDError(
            f"this is not a trained image classifier: it has no weights for {min(report['missing_keys'])}"
        )
    network: nn.Module = model.eval()
    return network


@contextmanager
def _without_progress_bars(switches: Any) -> Iterator[None]:
    """Transformers' switch is global, and throws the hub client's too."""
    hub = require("huggingface_hub.utils")
    shown, hub_hidden = switches.is_progress_bar_enabled(), hub.are_progress_bars_disabled()
    if shown:
        switches.disable_progress_bar()
    try:
        yield
    finally:
        if shown:
            switches.enable_progress_bar()
        if shown and hub_hidden:
            hub.disable_progress_bars()
