"""TorchServe's entry point. It imports no more of the archive until it has checked what that needs.

An older Python must be able to read this file, or the check could not say what is wrong.
"""

import shlex
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement  # TorchServe itself needs this package
from packaging.version import Version

LEAST_PYTHON = (3, 14)


def check_requirements(folder: Path) -> None:
    if sys.version_info < LEAST_PYTHON:
        needed = ".".join(map(str, LEAST_PYTHON))
        raise RuntimeError(f"the archive needs Python {needed} or later, and this is {sys.version.split()[0]}")
    unmet = {}
    for line in (folder / "requirements.txt").read_text().splitlines():
        wanted = Requirement(line)
        found = _installed(wanted.name)
        # By its release alone: NVIDIA's images have versions such as 2.16.0a0.
        if found is None or Version(found).base_version not in wanted.specifier:
            unmet[line] = f"{wanted.name} is {found or 'missing'}"
    if unmet:
        raise RuntimeError(
            f"{', '.join(unmet.values())}; run `pip install {shlex.join(unmet)}`, "
            "or build the archive again with a litebd that suits these versions"
        )


def _installed(package: str) -> str | None:
    found = [*metadata.distributions(name=package)]
    # By module too, because onnxruntime-gpu provides onnxruntime.
    found = found or [*map(metadata.distribution, metadata.packages_distributions().get(package, ()))]
    return found[0].version if found else None


class Handler:
    def initialize(self, context: Any) -> None:
        # The archive's own code comes first, whatever else is installed.
        sys.path.insert(0, folder := context.system_properties["model_dir"])
        try:
            check_requirements(Path(folder))
            from handlers.endpoint import Endpoint

            self._endpoint = Endpoint(context)
        except Exception as error:
            print(f"litebd cannot start: {' '.join(str(error).split())}", file=sys.stderr, flush=True)
            raise

    def handle(self, rows: list[dict[str, Any]], context: Any) -> list[bytes]:
        return self._endpoint.handle(rows, context)
