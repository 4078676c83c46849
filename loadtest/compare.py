"""Serve one model undefended and defended in turn, with the same batching, and run Locust against each."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

from litebd.cli.main import main as litebd
from litebd.serving.server import Server, free_ports
from loadtest.hardware import RESULTS, save

Summary = dict[str, Any]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `litebd archive`.")
    parser.add_argument("--clean", type=Path, help="default: the demo's samples")
    parser.add_argument("--triggered", type=Path)
    parser.add_argument("--calibrate", metavar="DIR", help="for the defended archives")
    parser.add_argument("--triggered-share", default="0.1")
    parser.add_argument("--target", default="dress")
    parser.add_argument("--users", type=int, nargs="+", default=[1, 8, 64])
    parser.add_argument("--seconds", type=int, default=15, help="at each load")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--realesrgan", default="realesrgan", help="its weights, or none; it needs --calibrate")
    parser.add_argument("--output", type=Path, default=RESULTS)
    parser.add_argument("--title", default="loadtest", help="starts the names of the files written")
    options, model = parser.parse_known_args()

    archives = {"undefended": "rule=none", "defended": "rule=guarded", "Real-ESRGAN": f"upscaler={options.realesrgan}"}
    if options.realesrgan == "none" or not options.calibrate:
        del archives["Real-ESRGAN"]
    results = {}
    for title, setting in archives.items():
        with tempfile.TemporaryDirectory() as folder:
            source = [*model] if "--model" in model else ["--model", "demo", *model]
            source += ["--calibrate", options.calibrate] if options.calibrate and title != "undefended" else []
            if litebd(["archive", *source, "--name", "model", "--export-path", folder, "--set", setting]) == 0:
                results[title] = _under_load(Path(folder), options)
            elif title == "Real-ESRGAN" and options.realesrgan == "realesrgan":
                print("Real-ESRGAN is NOT MEASURED; pass --realesrgan FILE.", file=sys.stderr)
            else:
                return 1

    _print(results)
    path = save(
        options.output, options.title, torch.device("cuda" if torch.cuda.is_available() else "cpu"), {"runs": results}
    )
    _plot(results).savefig(path.with_suffix(".png"), dpi=110)
    print(f"Wrote {path} and {path.with_suffix('.png')}")
    return int(any(run["failures"] or not run["requests"] for runs in results.values() for run in runs))


def _under_load(folder: Path, options: argparse.Namespace) -> list[Summary]:
    server = Server(folder, free_ports())
    server.start(folder / "model.mar", "model", {"maxWorkers": options.workers})
    try:
        _locust(server, options, max(options.users), min(5, options.seconds))  # warms the JVM up
        return [_locust(server, options, users, options.seconds) for users in options.users]
    finally:
        server.stop()


def _locust(server: Server, options: argparse.Namespace, users: int, seconds: int) -> Summary:
    summary = server.folder / "summary.json"
    summary.unlink(missing_ok=True)
    flags = {
        "locustfile": Path(__file__).with_name("locustfile.py"),
        "host": f"http://127.0.0.1:{server.ports.inference}",
        "users": users,
        "spawn-rate": users,
        "run-time": seconds,
        "stop-timeout": 60,
        "model-name": "model",
        "key-file": server.folder / "key_file.json",
        "summary": summary,
        **{
            name.replace("_", "-"): getattr(options, name)
            for name in ("clean", "triggered", "triggered_share", "target")
        },
    }
    command = [
        sys.executable,
        "-m",
        "locust",
        "--headless",
        *(f"--{name}={value}" for name, value in flags.items() if value),
    ]
    run = subprocess.run(command, capture_output=True, text=True, timeout=seconds + 120)
    if not summary.exists():
        raise SystemExit(f"Locust failed:\n{run.stderr[-2000:]}")
    if run.returncode:
        print(run.stderr[-1000:], file=sys.stderr)
    return {"users": users, **json.loads(summary.read_text())}


def _print(results: dict[str, list[Summary]]) -> None:
    print(f"\n{'':12}{'users':>6}{'req/s':>8}{'p50':>7}{'p95':>7}{'p99':>7}{'failures':>10}{'ASR':>7}")
    for title, runs in results.items():
        for run in runs:
            latencies = "".join(f"{run[f'p{rank}_ms']:7.0f}" for rank in (50, 95, 99))
            asr = "" if run["asr"] is None else f"{run['asr']:.3f}"
            print(f"{title:12}{run['users']:6}{run['requests_a_second']:8.1f}{latencies}{run['failures']:10}{asr:>7}")
    bare, defended = results["undefended"], results["defended"]
    latency = defended[0]["p95_ms"] / bare[0]["p95_ms"]
    most = [max(run["requests_a_second"] for run in runs) for runs in (defended, bare)]
    print(f"\nDefended over undefended: throughput {most[0] / most[1]:.2f}")
    print(f"p95 with {bare[0]['users']} user(s): {latency:.2f}")


def _plot(results: dict[str, list[Summary]]) -> Figure:
    figure = Figure((6.4, 4), layout="constrained")
    axes = figure.subplots()
    for title, runs in results.items():
        load = [run["requests_a_second"] for run in runs]
        (line,) = axes.plot(load, [run["p95_ms"] for run in runs], "o-", label=title)
        axes.plot(load, [run["p50_ms"] for run in runs], ":", color=line.get_color())
    axes.set(xlabel="requests a second", ylabel="latency in ms: p95 solid, p50 dotted", yscale="log", xlim=(0, None))
    axes.legend()
    axes.grid(alpha=0.3)
    return figure


if __name__ == "__main__":
    sys.exit(main())
