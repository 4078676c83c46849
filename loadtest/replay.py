"""A Locust file that sends given files in order, so that every server meets the same traffic. `served.py` runs it."""

import json
import os
import statistics
import time
from pathlib import Path
from typing import Any

from locust import FastHttpUser, task
from locust.exception import StopUser

from loadtest.traffic import passes

plan_file = Path(os.environ["LITEBD_PLAN"])
plan = json.loads(plan_file.read_bytes())
bodies = {name: Path(name).read_bytes() for name in set(plan["files"])}
turns = passes([bodies[name] for name in plan["files"]], plan["seconds"])
spans: list[tuple[float, float, bool]] = []
finished: list[object] = []


class Client(FastHttpUser):
    network_timeout = 120.0

    @task
    def predict(self) -> None:
        body: Any
        for body in turns:
            start = time.perf_counter()
            response = self.client.post(plan["path"], data=body, headers=plan["headers"])
            spans.append((start, time.perf_counter(), response.status_code == 200))
        finished.append(self)
        if len(finished) == plan["users"]:
            plan_file.with_name("summary.json").write_text(json.dumps(_summary()))
            self.environment.runner.quit()
        raise StopUser


def _summary() -> dict[str, float]:
    """The rate is over the time from the first request to the last answer."""
    starts, ends, answered = zip(*spans, strict=True)
    waits = [1e3 * (end - start) for start, end in zip(starts, ends, strict=True)]
    return {
        "requests": len(spans),
        "failures": answered.count(False),
        "requests_a_second": round(len(spans) / (max(ends) - min(starts)), 2),
        "p50_ms": round(statistics.median(waits), 1),
        "p95_ms": round(statistics.quantiles(waits, n=20, method="inclusive")[-1], 1),
    }
