"""Start and stop a TorchServe that shares no state with any other."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path
from typing import Any

import psutil
import requests

from litebd.errors import LiteBDError
from litebd.serving.config import Config, Ports
from litebd.serving.workers import hides_gpus

START_SECONDS = 180
_FAILED = "litebd cannot start: "
_CAUSE = re.compile(r"(?:\w+(?:Exception|Error): |Invalid configuration: |Unrecognized |Invalid m\w+ heap).*")


class WorkerError(LiteBDError):
    """An archive's own handler could not start."""


@dataclass(frozen=True)
class Server:
    """`folder` is TorchServe's working directory: it gets `key_file.json` and `logs/`."""

    folder: Path
    ports: Ports = field(default_factory=Ports)

    @property
    def log(self) -> Path:
        return self.folder / "logs" / "server.log"

    @property
    def _state(self) -> Path:
        return self.folder / "logs" / "server.tmpdir"

    def url(self, name: str) -> str:
        return f"http://127.0.0.1:{self.ports.inference}/predictions/{name}"

    def headers(self, api: str = "inference") -> dict[str, str]:
        keys = self.folder / "key_file.json"
        return {"Authorization": f"Bearer {json.loads(keys.read_bytes())[api]['key']}"} if keys.exists() else {}

    def describe(self, name: str, query: str = "") -> dict[str, Any]:
        address = f"http://127.0.0.1:{self.ports.management}/models/{name}{query}"
        response = local_session().get(address, headers=self.headers("management"), timeout=10)
        response.raise_for_status()
        return dict(response.json()[0])

    def start(
        self, archive: Path, name: str, tuning: dict[str, int] | None = None, flags: tuple[str, ...] = ()
    ) -> None:
        """One archive, with the default configuration. `tuning` sets its batchSize, maxBatchDelay or maxWorkers."""
        self.launch(Config.of([(archive, name)]).tuned(tuning or {}), flags)

    def launch(self, config: Config, flags: tuple[str, ...] = ()) -> None:
        """Return once every worker is ready, or stop again and raise with the cause."""
        self._check_machine()
        try:
            self._spawn(config, flags)
            for model in config.models:
                self._wait_until_ready(f"{model.name}/{model.version}")
        except BaseException:
            self.stop()
            raise

    def _spawn(self, config: Config, flags: tuple[str, ...]) -> None:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        temporary = Path(tempfile.mkdtemp(prefix="litebd-"))  # short, because it holds the workers' sockets
        self._state.write_text(str(temporary))
        # Links keep spaces and other scripts in the user's paths out of TorchServe's parser.
        linked = [replace(model, archive=temporary / f"{index}.mar") for index, model in enumerate(config.models)]
        for link, model in zip(linked, config.models, strict=True):
            link.archive.symlink_to(model.archive.resolve())
        replace(config, models=tuple(linked)).on(self.ports).write(temporary / "config.properties")
        workers = sum(model.tuning["maxWorkers"] for model in config.models)
        threads = (
            {"OMP_NUM_THREADS": str(max(1, (psutil.cpu_count(logical=False) or 1) // workers))} if workers > 1 else {}
        )
        # TorchServe takes an empty list of GPUs for all of them, and CUDA for none. Both read -1 as none.
        gpus = {"CUDA_VISIBLE_DEVICES": "-1"} if hides_gpus() else {}
        command = [sys.executable, "-P", str(Path(__file__).with_name("launcher.py")), "--start", "--ncs", *flags]
        with self.log.open("w") as log:
            subprocess.run(
                [*command, "--ts-config", str(temporary / "config.properties")],
                cwd=self.folder,
                env=threads | os.environ | gpus | {"TMPDIR": str(temporary), "TEMP": str(temporary)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def stop(self) -> bool:
        """Whether there was a server to stop."""
        if process := self.process():
            family = [process, *process.children(recursive=True)]
            process.terminate()
            deadline = time.monotonic() + 10
            while _is_running(process) and time.monotonic() < deadline:
                time.sleep(0.05)
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        if self._state.exists():
            if (temporary := Path(self._state.read_text())).name.startswith("litebd-"):
                shutil.rmtree(temporary, ignore_errors=True)
            self._state.unlink()
            (self.folder / "key_file.json").unlink(missing_ok=True)
        return process is not None

    def process(self) -> psutil.Process | None:
        with suppress(OSError, ValueError, psutil.Error):
            temporary = self._state.read_text()
            process = psutil.Process(int((Path(temporary) / ".model_server.pid").read_text()))
            if f"-Djava.io.tmpdir={temporary}" in process.cmdline():
                return process
        return None

    def configuration(self) -> Path | None:
        """The file that the running server was started with. Links to its archives lie beside it."""
        return Path(self._state.read_text()) / "config.properties" if self.process() else None

    def _check_machine(self) -> None:
        if self.process():
            raise LiteBDError("a server is already running from this folder; stop it with `litebd stop`")
        if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
            raise LiteBDError(
                "TorchServe needs Java 17: run `sudo apt-get install default-jre-headless`, or your system's equivalent"
            )
        if not re.fullmatch(r"(-?\d+(,-?\d+)*,?)?", gpus := os.environ.get("CUDA_VISIBLE_DEVICES", "")):
            raise LiteBDError(
                f"TorchServe reads CUDA_VISIBLE_DEVICES only as numbers such as 0,1, not {gpus!r}; "
                "`nvidia-smi -L` gives each GPU's number"
            )
        for port in astuple(self.ports):
            try:
                socket.create_server(("127.0.0.1", port)).close()
            except OSError, OverflowError:
                raise LiteBDError(
                    f"port {port} is taken; free it, or choose others with --port (PORT= for make)"
                ) from None

    def _wait_until_ready(self, name: str) -> None:
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            log = self.log.read_text(errors="replace")
            if _FAILED in log:
                raise WorkerError(f"the worker failed: {log.partition(_FAILED)[2].splitlines()[0]}")
            if not self.process() or "Failed to load model" in log or "Backend worker process died" in log:
                cause = [log.strip().rpartition("\n")[2], *_CAUSE.findall(log)][-1][:300]
                raise LiteBDError(f"TorchServe could not start: {cause}; see {self.log}")
            with suppress(requests.RequestException, ValueError):
                if {worker["status"] for worker in self.describe(name)["workers"]} == {"READY"}:
                    return
            time.sleep(0.2)
        raise LiteBDError(f"no worker was ready after {START_SECONDS} seconds; see {self.log}")


def local_session() -> requests.Session:
    """A client that never sends the token through a proxy named in the environment."""
    session = requests.Session()
    session.trust_env = False
    return session


def free_ports() -> Ports:
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(5)]
    ports = Ports(*(listener.getsockname()[1] for listener in listeners))
    for listener in listeners:
        listener.close()
    return ports


def _is_running(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    return False
