"""Read class names from a file, or from what a model's configuration holds."""

import ast
import codecs
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from litebd.errors import LiteBDError
from litebd.suspect.label_tables import Row, names_from_rows, names_from_text

# Where a configuration keeps its names: by index, and then the other way round.
NAME_KEYS = (
    "id2label",
    "idx_to_class",
    "object_type_names",
    "label_names",
    "class_names",
    "names",
    "labels",
    "classes",
)
_INDEX_KEYS = ("class_to_idx", "label2id")


def read_labels(path: Path) -> list[str]:
    data, suffix = path.read_bytes(), path.suffix.lower()
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise LiteBDError(f'{path} is not UTF-8 text; save it as UTF-8, which in a spreadsheet is "CSV UTF-8"')
    if suffix in (".yaml", ".yml"):
        try:
            return labels_from_json(yaml.load(text, yaml.BaseLoader), str(path))  # which leaves `no` as a word
        except yaml.YAMLError as error:
            raise LiteBDError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if suffix == ".json" or "".join(text[:200].split()).startswith(("{", '["', "['", "[{", "[[")):
        return labels_from_json(parse_literal(text, str(path)), str(path))
    return names_from_text(text, str(path), is_table=suffix in (".csv", ".tsv"))


def parse_literal(text: str, source: str) -> Any:
    """JSON, or a list or dict as Python prints it."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(unique := dict(pairs)) < len(pairs):
            raise LiteBDError(f"{source} gives a key twice")
        return unique

    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except (json.JSONDecodeError, RecursionError) as error:
        try:
            return ast.literal_eval(text.strip())
        except ValueError, TypeError, SyntaxError, MemoryError, RecursionError:
            raise LiteBDError(f"{source} is not valid JSON: {error}") from None


def labels_from_json(stored: Any, source: str) -> list[str]:
    if isinstance(stored, Mapping):
        key = next((key for key in (*NAME_KEYS, *_INDEX_KEYS) if isinstance(stored.get(key), Mapping | list)), None)
        stored = stored[key] if key else stored
        stored = _in_order(stored, key, source) if isinstance(stored, Mapping) else stored
    if not isinstance(stored, list | tuple):
        raise LiteBDError(f"{source} must hold a list of names, or a map from class index to name")
    names = [_last(name) for name in _from_records(list(stored), source)]
    if not names or not all(type(name) in (str, int) for name in names):
        raise LiteBDError(f"{source} must give each class a name")
    names = [str(name).encode(errors="replace").decode().strip() for name in names]  # JSON admits lone surrogates
    if "" in names:
        raise LiteBDError(f"class {names.index('')} of {source} has an empty name; give --labels a name for each class")
    return names


def _in_order(stored: Mapping[Any, Any], key: str | None, source: str) -> list[Any]:
    """From a map of index to name, or of name to index. `key` is what it was stored under, which may say which."""
    indices = [str(index) for index in range(len(stored))]
    by_key = {str(index): _last(name) for index, name in stored.items()}
    by_value = {str(index): name for name, index in stored.items()}
    forward, backward = (
        [each[i] for i in indices] if each.keys() == {*indices} else None for each in (by_key, by_value)
    )
    if key in _INDEX_KEYS:
        forward = None
    elif forward and (key or not all(type(value) is int for value in stored.values())):
        backward = None  # TorchServe's own form, in which names are strings
    if forward and backward and [*map(str, forward)] != [*map(str, backward)]:
        raise LiteBDError(
            f"{source} maps numbers to numbers, so either side could be the class index; "
            'put it under its meaning, as in {"class_to_idx": {...}} or {"idx_to_class": {...}}'
        )
    if names := forward or backward:
        return names
    if not any(text.isdecimal() for text in by_key) and not all(text.isdecimal() for text in by_value):
        raise LiteBDError(f"{source} holds no class names, at its top or under a key such as id2label")
    given = by_key if all(map(str.isdecimal, by_key)) and key not in _INDEX_KEYS else by_value
    absent = next((index for index in indices if index not in given), 0)
    raise LiteBDError(f"{source} has no class {absent}; number its classes from 0 to {len(stored) - 1}")


def _from_records(stored: list[Any], source: str) -> list[Any]:
    """`{"id": 0, "name": "cat"}` and `[0, "cat"]` are rows of a table, and may be in any order."""
    if stored and all(isinstance(each, Mapping) for each in stored):
        table = [list(stored[0]), *([each.get(key, "") for key in stored[0]] for each in stored)]
    elif all(isinstance(each, list | tuple) and any(str(cell).isdecimal() for cell in each) for each in stored):
        table = stored
    else:
        return stored
    return names_from_rows(
        [Row(line, [str(cell).strip() for cell in row]) for line, row in enumerate(table, 1)], source
    )


def _last(name: Any) -> Any:
    """Of `["n01440764", "tench"]`."""
    return name[-1] if isinstance(name, list | tuple) and name else name
