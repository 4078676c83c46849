"""A server's configuration: the project's own `config.properties`, the operator's edits, and the archives to serve."""

import json
import re
import shlex
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from litebd.errors import LiteBDError
from litebd.files import serving_file
from litebd.serving.properties import read_properties, write_properties

TUNING = {"maxWorkers": 1, "batchSize": 32, "maxBatchDelay": 2, "responseTimeout": 120}
LOG_SETTINGS = "handlers/log4j2.xml"
_HERE = Path("config.properties")
_HTTP = ("inference", "management", "metrics")
_GRPC = ("grpc_inference", "grpc_management")


@dataclass(frozen=True)
class Ports:
    inference: int = 8080
    management: int = 8081
    metrics: int = 8082
    grpc_inference: int = 7070
    grpc_management: int = 7071

    @classmethod
    def starting_at(cls, first: int) -> Ports:
        return cls() if first == cls.inference else cls(*range(first, first + 5))


@dataclass(frozen=True)
class Model:
    """`tuning` is its entry under `models`, such as batchSize."""

    archive: Path
    name: str
    version: str
    tuning: dict[str, Any]


@dataclass(frozen=True)
class Config:
    """`values` has every property but those that follow from `models`."""

    values: dict[str, str]
    models: tuple[Model, ...]

    @classmethod
    def of(cls, archives: Sequence[tuple[Path, str]]) -> Self:
        """The project's defaults, for archives and the names to serve them under."""
        shipped = serving_file("config.properties")
        values = read_properties(shipped)
        tuning = TUNING | _entry(_entries(values, shipped), "demo", "1.0")
        values["vmargs"] = values["vmargs"].replace(LOG_SETTINGS, (serving_file("handlers") / "log4j2.xml").as_uri())
        return cls(values, tuple(Model(archive, name, _version(archive), tuning) for archive, name in archives))

    def edited(self, path: Path) -> Self:
        """With whatever the file sets to other than the default. Its Java options follow ours, and so override them."""
        given, shipped = read_properties(path), read_properties(serving_file("config.properties"))
        _check_timeouts(given, path)
        values = self.values | {key: value for key, value in given.items() if value != shipped.get(key)}
        ours = self.values["vmargs"].split()
        theirs = [flag for flag in given.get("vmargs", "").split() if flag not in shipped["vmargs"].split()]
        theirs = [flag for flag in theirs if not flag.endswith(LOG_SETTINGS)]
        if any(re.fullmatch(r"-XX:\+Use\w+GC", flag) for flag in theirs):  # Java refuses two collectors
            ours = [flag for flag in ours if not flag.endswith("GC")]
        values["vmargs"] = " ".join([*ours, *theirs])

        loaded = [item.strip().rpartition("=") for item in given.get("load_models", "").split(",")]
        names, entries = {file: name for name, _, file in loaded}, _entries(given, path)

        def as_given(model: Model) -> Model:
            name = names.get(model.archive.name) or model.name
            # A copy of the project's file speaks of the demo, and stands for any model.
            entry = _entry(entries, "demo" if path == _HERE and name not in entries else name, model.version)
            changes = {key: value for key, value in entry.items() if value != TUNING.get(key)}
            _check_timeouts(changes, path)
            return replace(model, name=name, tuning=model.tuning | changes)

        meant = [model for model in self.models if usual_path([model.archive]) == path] or self.models
        return replace(self, values=values, models=tuple(as_given(m) if m in meant else m for m in self.models))

    def tuned(self, tuning: dict[str, int]) -> Self:
        return replace(self, models=tuple(replace(model, tuning=model.tuning | tuning) for model in self.models))

    def on(self, ports: Ports) -> Self:
        moved = {
            f"{api}_address": re.sub(r"(:\d+)?$", f":{getattr(ports, api)}", self.values[f"{api}_address"], count=1)
            for api in _HTTP
        }
        return replace(self, values=self.values | moved | {f"{api}_port": str(getattr(ports, api)) for api in _GRPC})

    def without_tokens(self) -> Self:
        return replace(self, values=self.values | {"disable_token_authorization": "true"})

    def ports(self) -> Ports:
        """Where a program on this machine reaches the server."""
        patterns = {f"{api}_address": r"http://(?:127\.0\.0\.1|0\.0\.0\.0|localhost):(\d+)" for api in _HTTP}
        ports = []
        for key, pattern in (patterns | {f"{api}_port": r"(\d+)" for api in _GRPC}).items():
            if not (found := re.fullmatch(pattern, self.values[key])):
                raise LiteBDError(
                    f"{key}={self.values[key]} is not plain HTTP on 127.0.0.1; start it with torchserve itself"
                )
            ports.append(int(found[1]))
        return Ports(*ports)

    def write(self, path: Path) -> None:
        """The first version of a name is its default."""
        store, *others = {model.archive.parent.resolve() for model in self.models}
        if others:
            raise LiteBDError("TorchServe reads one folder; put the archives in the same one")
        entries: dict[str, dict[str, Any]] = {}
        for model in self.models:
            if model.version in (versions := entries.setdefault(model.name, {})):
                raise LiteBDError(f"two archives are {model.name}, version {model.version}; give one another version")
            workers = {"minWorkers": model.tuning["maxWorkers"]}
            versions[model.version] = {"defaultVersion": not versions, "marName": model.archive.name}
            versions[model.version] |= workers | model.tuning
        loaded = ",".join(f"{model.name}={model.archive.name}" for model in self.models)
        following = {"model_store": str(store), "load_models": loaded, "models": json.dumps(entries)}
        write_properties(path, self.values | following)


def start_command(path: Path, archive: Path) -> str:
    """Java reads the file as Latin-1, so a store in any other script is named on the command line too."""
    store = [] if str(archive.parent.resolve()).isascii() else ["--model-store", str(archive.parent)]
    return shlex.join(["torchserve", "--start", "--ncs", "--ts-config", str(path), *store])


def write_config(path: Path, archive: Path, name: str, ports: Ports) -> None:
    Config.of([(archive, name)]).on(ports).write(path)


def usual_path(archives: Sequence[Path]) -> Path:
    """Where `litebd config` writes, and `litebd serve` looks."""
    return archives[0].with_name("+".join(archive.stem for archive in archives) + ".config.properties")


def edited_files(archives: Sequence[Path]) -> list[Path]:
    """Those that exist, weakest first. One in this folder counts only if it began as a copy of ours."""
    copied = _HERE.is_file() and LOG_SETTINGS in read_properties(_HERE).get("vmargs", "")
    beside = dict.fromkeys([*(usual_path([archive]) for archive in archives), usual_path(archives)])
    return [_HERE] * copied + [path for path in beside if path.is_file()]


def _check_timeouts(settings: dict[str, Any], path: Path) -> None:
    """TorchServe takes 120 seconds for each wherever an archive has a model-config.yaml."""
    for key in ("responseTimeout", "startupTimeout", "default_response_timeout", "default_startup_timeout"):
        if str(settings.get(key, 120)) != "120":
            raise LiteBDError(f"{path}: TorchServe ignores {key} for these archives; set it back to 120")


def _version(archive: Path) -> str:
    """As TorchServe reads it."""
    try:
        with zipfile.ZipFile(archive) as contents:
            return str(json.loads(contents.read("MAR-INF/MANIFEST.json"))["model"]["modelVersion"])
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise LiteBDError(f"{archive} is damaged, or is not an archive: {error}") from None


def _entries(values: dict[str, str], path: Path) -> dict[str, dict[str, dict[str, Any]]]:
    try:
        models = json.loads(values.get("models", "{}"))
        entries = {name: {key: dict(entry) for key, entry in versions.items()} for name, versions in models.items()}
    except (ValueError, TypeError, AttributeError) as error:
        raise LiteBDError(f"{path}: models is not JSON of names, versions and settings: {error}") from None
    for entry in (entry for versions in entries.values() for entry in versions.values()):
        if bad := [
            key for key in (*TUNING, "minWorkers") if type(entry.get(key, 1)) is not int or entry.get(key, 1) < 1
        ]:
            raise LiteBDError(f"{path}: {bad[0]} must be a whole number, 1 or more")
    return entries


def _entry(entries: dict[str, dict[str, dict[str, Any]]], name: str, version: str) -> dict[str, Any]:
    """The version's own tuning, or else that of the name's first. TorchServe never scales, so workers are one count."""
    versions = entries.get(name, {})
    entry = dict(versions.get(version) or next(iter(versions.values()), {}))
    if "minWorkers" in entry:
        entry["maxWorkers"] = max(entry.pop("minWorkers"), entry.get("maxWorkers", 1))
    return {key: value for key, value in entry.items() if key not in ("defaultVersion", "marName")}
