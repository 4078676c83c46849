"""Load one TorchServe with Locust, and compare a model defended, under `rule: none` and under the stock handler."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

from litebd.archive.opening import choose_device
from litebd.serving.config import Config
from litebd.serving.server import Server, free_ports
from litebd.serving.workers import usual_workers
from loadtest.hardware import RESULTS, save
from loadtest.subjects import Subject, add_subject_options, subjects_in
from loadtest.tables import print_table
from loadtest.traffic import SHARES

Summary = dict[str, Any]
_PEER_IMAGES = 16  # to an undefended server every image costs the same, so a short pass will do
_LONE_IMAGES = 25


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_subject_options(parser)
    parser.add_argument("--seconds", type=float, default=3, help="the least for each figure")
    parser.add_argument("--workers", type=int, default=usual_workers())
    parser.add_argument("--output", type=Path, default=RESULTS)
    options = parser.parse_args(argv)
    # Only one model works at a time, so each may have all the cores.
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, torch.get_num_threads() // options.workers)))
    found = {
        f"{subject.title}, {subject.side}×{subject.side}": _measured(subject, options.workers, options.seconds)
        for subject in subjects_in(options.folder, options.only)
    }
    _print(found)
    result = {"workers": options.workers, "models": found}
    print(f"\nWrote {save(options.output, 'served', choose_device(None), result)}")
    return int(any(run["failures"] for each in found.values() for run in each["runs"]))


def _measured(subject: Subject, workers: int, seconds: float) -> Summary:
    archives = {
        name: path for name in ("stock", "none", "defended") if (path := subject.folder / f"{name}.mar").exists()
    }
    config = Config.of([(path, name) for name, path in archives.items()]).tuned({"maxWorkers": workers})
    users, smallest, runs = 32 * workers, next(iter(subject.traffic.values())), []
    with tempfile.TemporaryDirectory() as folder:
        server = Server(Path(folder), free_ports())
        server.launch(config)
        try:
            for name in archives:  # warms up
                _locust(server, name, [*smallest.clean[-3:], smallest.triggered[0]] * workers, users, seconds / 6)
            for size, traffic in subject.traffic.items():
                cells = [(name, 0.0, traffic.clean[:_PEER_IMAGES]) for name in archives if name != "defended"]
                for name, share, files in [*cells, *(("defended", each, traffic.mixed(each)) for each in SHARES)]:
                    runs.append({"files": size, "triggered": share} | _locust(server, name, files, users, seconds))
            runs += [_locust(server, name, smallest.mixed(0.02)[:_LONE_IMAGES], 1, seconds / 2) for name in archives]
            return {"runs": runs, "peak_mib": {name: _peak_mib(server, name) for name in archives}}
        finally:
            server.stop()


def _locust(server: Server, name: str, files: list[Path], users: int, seconds: float) -> Summary:
    plan, summary = server.folder / "plan.json", server.folder / "summary.json"
    headers = server.headers() | {"Content-Type": "application/octet-stream"}
    values = {"path": f"/predictions/{name}", "headers": headers, "users": users, "seconds": seconds}
    plan.write_text(json.dumps(values | {"files": [*map(str, files)]}))
    summary.unlink(missing_ok=True)
    command = [sys.executable, "-m", "locust", "--headless", "--locustfile=loadtest/replay.py", "--run-time=600"]
    command += [f"--host=http://127.0.0.1:{server.ports.inference}", f"--users={users}", f"--spawn-rate={users}"]
    environment, root = os.environ | {"LITEBD_PLAN": str(plan)}, Path(__file__).parents[1]
    run = subprocess.run(command, cwd=root, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if not summary.exists():
        raise SystemExit(f"Locust failed:\n{run.stderr[-2000:]}")
    return {"archive": name, "users": users, **json.loads(summary.read_bytes())}


def _peak_mib(server: Server, name: str) -> int | None:
    """The most memory that its first worker has held. Only Linux says."""
    status = Path(f"/proc/{server.describe(name)['workers'][0]['pid']}/status")
    peak = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(peak[1]) // 1024 if peak else None


def _print(found: dict[str, Summary]) -> None:
    loaded, lone = [], []
    for title, each in found.items():
        busy = [run for run in each["runs"] if run["users"] > 1]
        rates = {(run["archive"], run["files"]): run["requests_a_second"] for run in busy}
        for run in (run for run in busy if run["archive"] == "defended"):
            rate, peers = run["requests_a_second"], [rates.get((name, run["files"])) for name in ("none", "stock")]
            ratios = [peer and rate / peer for peer in peers]
            loaded.append([title, run["files"], f"{run['triggered']:.0%}", rate, *peers, *ratios, run["failures"]])
        alone = {run["archive"]: run for run in each["runs"] if run["users"] == 1}
        for name, run in alone.items():
            over = run["p50_ms"] / alone["none"]["p50_ms"]
            lone.append([title, name, run["p50_ms"], run["p95_ms"], over, each["peak_mib"][name]])
    heads = ["Defended, a second", "`rule: none`", "Stock", "Over `rule: none`", "Over stock", "Failures"]
    print_table(["Model", "Files", "Triggered", *heads], loaded)
    print_table(["Model", "Archive", "Alone: median, ms", "p95", "Median over `none`", "Worker's peak, MiB"], lone)


if __name__ == "__main__":
    sys.exit(main())
