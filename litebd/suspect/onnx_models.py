"""Read and run ONNX models, as exporters write them."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from litebd.errors import LiteBDError
from litebd.extras import require
from litebd.suspect.spec import PROGRAM_FILES, Network
from litebd.suspect.staged import Staged

_INPUT_TYPES = {"float": torch.float32, "float16": torch.float16, "double": torch.float64, "uint8": torch.uint8}


def stage_onnx(path: Path, folder: Path) -> Staged:
    onnx = require("onnx")
    model = onnx.load(path)  # gathers weights that were saved beside the graph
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
    return Staged(network, {key: value for key, value in known.items() if value})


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
    if device.type == "cuda" and "CUDAExecutionProvider" not in runtime.get_available_providers():
        logging.getLogger(__name__).warning("litebd: the ONNX model runs on the CPU; install onnxruntime-gpu")
    elif device.type == "cuda":
        providers.insert(0, ("CUDAExecutionProvider", {"device_id": device.index or 0}))
    return runtime.InferenceSession(path, options, providers)


def _is_channels_last(shape: list[Any]) -> bool:
    return shape[-1] in (1, 3) and shape[1] not in (1, 3)
