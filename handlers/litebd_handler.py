"""TorchServe's entry point. It imports nothing else until it has checked that the packages are there."""

import importlib.util
import sys
from typing import Any

_MODULES = {"pillow": "PIL", "pyyaml": "yaml"}


class Handler:
    def initialize(self, context: Any) -> None:
        # The archive's own code comes first, whatever else is installed.
        sys.path.insert(0, context.system_properties["model_dir"])
        try:
            packages = context.model_yaml_config.get("litebd", {}).get("packages", {})
            if missing := [name for name in packages if not importlib.util.find_spec(_MODULES.get(name, name))]:
                raise ModuleNotFoundError(f"packages are missing; run `pip install {' '.join(missing)}`")
            from handlers.endpoint import Endpoint

            self._endpoint = Endpoint(context)
        except Exception as error:
            print(f"litebd cannot start: {' '.join(str(error).split())}", file=sys.stderr, flush=True)
            raise

    def handle(self, rows: list[dict[str, Any]], context: Any) -> list[bytes]:
        return self._endpoint.handle(rows, context)
