"""Read and run ONNX models, as exporters write them."""

import logging
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from litebd.errors import LiteBDError
from litebd.extras import require
from litebd.progress import note
from litebd.suspect.labels import NAME_KEYS, labels_from_json, parse_literal
from litebd.suspect.spec import PROGRAM_FILES, Network
from litebd.suspect.staged import Staged

_CUDA = "CUDAExecutionProvider"
_INPUT_TYPES = {"float": torch.float32, "float16": torch.float16, "double": torch.float64, "uint8": torch.uint8}


def stage_onnx(path: Path, folder: Path, needs_labels: bool) -> Staged:
    onnx = require("onnx")
    model = _with_its_weights(onnx, path)
    onnx.save(model, folder / PROGRAM_FILES["onnx"])
    constants = {tensor.name for tensor in model.graph.initializer}
    ports = [port for port in model.graph.input if port.name not in constants]
    shape = [dimension.dim_value for port in ports for dimension in port.type.tensor_type.shape.dim]
    if len(ports) != 1 or len(shape) != 4:
        raise LiteBDError(f"{path} must have one input, a batch of images")
    kind = onnx.TensorProto.DataType.Name(ports[0].type.tensor_type.elem_type).lower()
    if kind not in _INPUT_TYPES:
        raise LiteBDError(f"{path} takes {kind} images; export it to take one of {', '.join(_INPUT_TYPES)}")
    channels, *size = (shape[3], *shape[1:3]) if _is_channels_last(shape) else shape[1:]
    known = {"channels": channels if channels > 0 else None, "size": size if min(size) > 0 else None}
    if kind == "uint8":
        known |= {"mean": (0,), "std": (1,)}
    network = Network(format="onnx", takes_levels=kind == "uint8")
    labels = _labels({entry.key: entry.value for entry in model.metadata_props}, path) if needs_labels else None
    return Staged(network, {key: value for key, value in known.items() if value}, labels)


def _with_its_weights(onnx: Any, path: Path) -> Any:
    """They may lie beside the graph. onnx follows no link to them, but the hub's cache holds only links.

    So where the graph is a link, another is followed if it leads into the same folder, and so to no private file.
    """
    if not path.is_symlink():
        return onnx.load(path)
    model = onnx.load(path, load_external_data=False)
    entries = [entry for tensor in model.graph.initializer for entry in tensor.external_data]
    with tempfile.TemporaryDirectory() as temporary:
        for name in {entry.value for entry in entries if entry.key == "location"}:
            beside = path.parent / name
            if Path(name).name != name or (beside.is_symlink() and _store(beside) != _store(path)):
                raise LiteBDError(f"{path} names {name!r} as its weights, which is not a file beside it")
            shutil.copyfile(beside, Path(temporary, name))
        onnx.load_external_data_for_model(model, temporary)
    return model


def _store(link: Path) -> Path:
    return (link.parent / link.readlink()).parent.resolve()


def _labels(metadata: dict[str, str], path: Path) -> list[str] | None:
    """Ultralytics writes them under `names`, as a Python dict."""
    if key := next((key for key in NAME_KEYS if key in metadata), None):
        source = f"{key} in the metadata of {path}"
        try:
            return labels_from_json({key: parse_literal(metadata[key], source)}, source)
        except LiteBDError as error:
            note(f"{error}; so its classes are named by index, unless you pass --labels")
    return None


def load_onnx(folder: Path, device: torch.device) -> Callable[[Tensor], dict[str, Tensor]]:
    """It returns every output that is a tensor of numbers."""
    session = _session(folder / PROGRAM_FILES["onnx"], device)
    port = session.get_inputs()[0]
    dtype = _INPUT_TYPES[port.type.removeprefix("tensor(").removesuffix(")")]
    order = (0, 2, 3, 1) if _is_channels_last(port.shape) else (0, 1, 2, 3)
    fixed = port.shape[0] if isinstance(port.shape[0], int) and port.shape[0] > 0 else None
    names = [out.name for out in session.get_outputs() if out.type.startswith("tensor") and "string" not in out.type]

    def run(inputs: Tensor) -> list[np.ndarray]:
        filled = inputs if fixed is None else inputs[torch.arange(fixed) % len(inputs)]
        outputs = session.run(names, {port.name: filled.contiguous().numpy()})
        if fixed == 1:  # such a model may squeeze its batch away
            return [output if output.shape[:1] == (1,) else output[None] for output in outputs]
        return [np.atleast_1d(output)[: len(inputs) if fixed else None] for output in outputs]

    def forward(inputs: Tensor) -> dict[str, Tensor]:
        given = ((inputs * 255).round().clamp(0, 255) if dtype == torch.uint8 else inputs).permute(order)
        columns = zip(*map(run, given.to("cpu", dtype).split(fixed or len(given))), strict=True)
        joined = (torch.from_numpy(np.concatenate(parts)).to(inputs.device) for parts in columns)
        return dict(zip(names, joined, strict=True))

    return forward


def _session(path: Path, device: torch.device) -> Any:
    runtime = require("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # torch needs the cores next
    providers: list[Any] = ["CPUExecutionProvider"]
    if can_use_gpu := device.type == "cuda" and _CUDA in runtime.get_available_providers():
        # Its defaults round to TF32, and time every convolution again for each new batch size.
        settings = {"device_id": device.index or 0, "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
        providers.insert(0, (_CUDA, settings))
    session = runtime.InferenceSession(path, options, providers)
    session.disable_fallback()  # or one failure on the GPU would move it to the CPU for good
    if device.type == "cuda" and _CUDA not in session.get_providers():
        remedy = "onnxruntime-gpu could not load CUDA and cuDNN" if can_use_gpu else "install onnxruntime-gpu"
        logging.getLogger(__name__).warning("litebd: the ONNX model runs on the CPU; %s", remedy)
    return session


def _is_channels_last(shape: list[Any]) -> bool:
    return shape[-1] in (1, 3) and shape[1] not in (1, 3)
