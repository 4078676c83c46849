"""All that needs a GPU, offline: a calibration, the tests, agreement with the CPU, and both benchmarks.

It uses the subjects in the folder, and builds stand-ins there if it has none. A part that fails does not stop the rest.
"""

import argparse
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from litebd.archive.opening import choose_device
from loadtest.hardware import RESULTS, save
from loadtest.subjects import Subject, add_subject_options

LIMITS = {"calibration": 150, "tests": 60, "agreement": 70, "bench": 90, "served": 170}  # seconds; under ten minutes
_GRACE = 10  # seconds in which an interrupted part may stop its server
_TESTS = ("tests/defense/test_defense.py", "tests/defense/test_graphs.py", "-k", "gpu or cuda")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_subject_options(parser)
    parser.add_argument("--parts", nargs="+", choices=LIMITS, default=[*LIMITS])
    parser.add_argument("--limit", type=float, metavar="SECONDS", help=f"for each part (default: {LIMITS})")
    parser.add_argument("--seconds", default="1", help="the least for each figure")
    parser.add_argument("--witness", help="that setting for the stand-ins; without it, encoders with random weights")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--output", type=Path, default=RESULTS)
    options = parser.parse_args()
    device, names = choose_device(options.device), options.only or ("resnet50", "small")
    chosen, output = [str(options.folder), "--only", *names], ["--output", str(options.output)]
    commands = {
        "calibration": ["loadtest.subjects", *chosen, *(["--witness", options.witness] if options.witness else [])],
        "tests": ["pytest", "-q", "--tb=short", *_TESTS],
        "agreement": ["loadtest.agreement", *chosen, *output, "--device", str(device)],
        "bench": ["loadtest.bench", *chosen, *output, "--seconds", options.seconds, "--device", str(device)],
        "served": ["loadtest.served", *chosen, *output, "--seconds", options.seconds],
    }
    subjects = [options.folder / name / "subject.json" for name in names]
    if all(path.exists() for path in subjects):
        del commands["calibration"]

    options.output.mkdir(parents=True, exist_ok=True)
    (log := options.output / "gpu.log").write_text("")
    parts = {}
    for part in (part for part in commands if part in options.parts):
        start = time.perf_counter()
        result = _run(commands[part], options.limit or LIMITS[part], log)
        parts[part] = {"result": result, "seconds": round(time.perf_counter() - start)}
        print(f"== {part}: {result} after {parts[part]['seconds']} seconds\n", flush=True)
        built = [Subject.model_validate_json(path.read_bytes()) for path in subjects if path.exists()]
        calibrations = {subject.title: subject.build_seconds for subject in built}
        save(options.output, "gpu", device, {"parts": parts, "calibration_seconds": calibrations})
    print("; ".join(f"{part} {row['result']} ({row['seconds']} s)" for part, row in parts.items()))
    return int(any(row["result"] != "passed" for row in parts.values()))


def _run(command: list[str], limit: float, log: Path) -> str:
    """In a process of its own, so that a CUDA error in one part spares the rest."""
    with log.open("a+", errors="replace") as file:
        start = file.tell()
        process = subprocess.Popen([sys.executable, "-u", "-m", *command], stdout=file, stderr=subprocess.STDOUT)
        try:
            result = "failed" if process.wait(limit) else "passed"
        except subprocess.TimeoutExpired:
            result = "ran out of time"
            _stop(process)
        file.seek(start)
        print(file.read())
    return result


def _stop(process: subprocess.Popen[bytes]) -> None:
    family = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        process.wait(_GRACE)
    process.kill()
    process.wait()
    for child in family:
        with suppress(psutil.NoSuchProcess):
            child.kill()


if __name__ == "__main__":
    sys.exit(main())
