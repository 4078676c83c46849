"""Store a witness of any kind in a safetensors file."""

from pathlib import Path

from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from litebd.defense.witness.regression import RegressionWitness
from litebd.defense.witness.witness import Witness
from litebd.errors import LiteBDError

KINDS: dict[str, type[Witness]] = {"regression": RegressionWitness}


def save_witness(witness: Witness | None, path: Path, metadata: dict[str, str]) -> None:
    tensors: dict[str, Tensor] = {}
    if witness is not None:
        tensors, description = witness.stored()
        kind = next(name for name, each in KINDS.items() if type(witness) is each)
        metadata = metadata | {"kind": kind, "witness": description}
    save_file({name: values.cpu().contiguous() for name, values in tensors.items()}, path, metadata)


def load_witness(path: str | Path) -> Witness:
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118 - not a dict
    if "kind" not in metadata:  # 0.3.0 had only one
        return RegressionWitness.restored(tensors, metadata["encoders"])
    if metadata["kind"] not in KINDS:
        raise LiteBDError(f"the witness is of the unknown kind {metadata['kind']!r}; upgrade litebd")
    return KINDS[metadata["kind"]].restored(tensors, metadata["witness"])
