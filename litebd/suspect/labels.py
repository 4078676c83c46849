"""Read class names from TorchServe's JSON forms, or from one name a line."""

import codecs
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from litebd.errors import LiteBDError


def read_labels(path: Path) -> list[str]:
    data = path.read_bytes()
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError:
        raise LiteBDError(f"{path} is not UTF-8; save it as UTF-8") from None
    if path.suffix.lower() == ".json" or text.lstrip().startswith(("{", '["')):
        try:
            return labels_from_json(json.loads(text), str(path))
        except json.JSONDecodeError as error:
            raise LiteBDError(f"{path} is not valid JSON: {error}") from None
    names = [line.strip() for line in text.rstrip().replace("\r\n", "\n").replace("\r", "\n").split("\n")]
    if "" in names:
        raise LiteBDError(f"line {names.index('') + 1} of {path} is empty; each line names one class")
    return names


def labels_from_json(stored: Any, source: str) -> list[str]:
    if isinstance(stored, Mapping):
        stored = stored.get("object_type_names", stored)
    if isinstance(stored, Mapping):
        indices = [str(index) for index in range(len(stored))]
        if absent := [index for index in indices if index not in stored]:
            raise LiteBDError(f'{source} has no class {absent[0]}; its keys must be "0" to "{len(stored) - 1}"')
        stored = [stored[index] for index in indices]
    if not isinstance(stored, list):
        raise LiteBDError(f"{source} must hold a list of names, or a map from class index to name")
    names = [name[-1] if isinstance(name, list) and name else name for name in stored]
    if not names or not all(isinstance(name, str | int) for name in names):
        raise LiteBDError(f"{source} must give each class a name")
    names = [str(name).encode(errors="replace").decode().strip() for name in names]  # JSON admits lone surrogates
    if "" in names:
        raise LiteBDError(f"class {names.index('')} of {source} has an empty name; give --labels a name for each class")
    return names
