"""TorchServe's entry point. It imports nothing else until it has checked that the packages are there."""

import importlib.metadata
import importlib.util
import sys
from typing import Any


def _is_installed(package: str) -> bool:
    # By module too, because onnxruntime-gpu provides onnxruntime.
    return any(importlib.metadata.distributions(name=package)) or importlib.util.find_spec(package) is not None


class Handler:
    def initialize(self, context: Any) -> None:
        # The archive's own code comes first, whatever else is installed.
        sys.path.insert(0, context.system_properties["model_dir"])
        try:
            packages = context.model_yaml_config.get("litebd", {}).get("packages", {})
            if missing := [name for name in packages if not _is_installed(name)]:
                raise ModuleNotFoundError(f"packages are missing; run `pip install {' '.join(missing)}`")
            from handlers.endpoint import Endpoint

            self._endpoint = Endpoint(context)
        except Exception as error:
            print(f"litebd cannot start: {' '.join(str(error).split())}", file=sys.stderr, flush=True)
            raise

    def handle(self, rows: list[dict[str, Any]], context: Any) -> list[bytes]:
        return self._endpoint.handle(rows, context)
