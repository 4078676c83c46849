"""Write a `config.properties` for one archive, from the project's own."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path

from litebd.files import atomic, serving_file


@dataclass(frozen=True)
class Ports:
    inference: int = 8080
    management: int = 8081
    metrics: int = 8082
    grpc_inference: int = 7070
    grpc_management: int = 7071

    @classmethod
    def starting_at(cls, first: int) -> "Ports":
        return cls() if first == cls.inference else cls(*range(first, first + 5))


def start_command(path: Path, archive: Path) -> str:
    """Java reads the file as Latin-1, so a store in any other script is named on the command line too."""
    store = [] if str(archive.parent.resolve()).isascii() else ["--model-store", str(archive.parent)]
    return shlex.join(["torchserve", "--start", "--ncs", "--ts-config", str(path), *store])


def write_config(path: Path, archive: Path, name: str, ports: Ports, tuning: dict[str, int] | None = None) -> None:
    """`tuning` overrides the model's batchSize, maxBatchDelay or maxWorkers."""
    lines = serving_file("config.properties").read_text().splitlines()
    values = dict(line.split("=", 1) for line in lines if line and not line.startswith("#"))
    model = json.loads(values["models"])["demo"]["1.0"] | {"marName": archive.name} | (tuning or {})
    model["minWorkers"] = model["maxWorkers"]
    log_settings = serving_file("handlers") / "log4j2.xml"
    changes = {
        "model_store": str(archive.parent.resolve()),
        "load_models": f"{name}={archive.name}",
        "models": json.dumps({name: {"1.0": model}}),
        "vmargs": values["vmargs"].replace("handlers/log4j2.xml", log_settings.as_uri()),
        **{
            f"{api}_address": f"http://127.0.0.1:{getattr(ports, api)}"
            for api in ("inference", "management", "metrics")
        },
        **{f"{api}_port": str(getattr(ports, api)) for api in ("grpc_inference", "grpc_management")},
    }
    keys = (line.partition("=")[0] for line in lines)
    written = [f"{key}={changes[key]}" if key in changes else line for key, line in zip(keys, lines, strict=True)]
    with atomic(path) as partial:
        partial.write_text("\n".join(written) + "\n")
