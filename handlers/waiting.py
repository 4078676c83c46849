"""Refuse what has waited too long, so that a backlog clears and no batch meets TorchServe's limit of 120 seconds."""

import os
import time
from contextlib import suppress

import psutil

from litebd.serving.predictor import Refusal

QUEUE_SECONDS = 30
START_SECONDS = 90
GROUP_SECONDS = 10
_SLOW_SECONDS = 1
OVERLOADED = Refusal(503, "the server is overloaded; try again")


class Deadlines:
    """TorchServe tells a worker neither when a request came nor whether its caller has left."""

    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self._began = 0.0
        self._behind = False

    def begin(self, batch: list[dict[str, str]]) -> list[float]:
        """From each request's headers, the time after which none of its images is started."""
        self._began = now = time.time()
        full = len(batch) >= self._batch_size
        # gRPC, which has no Host, carries many requests on one connection.
        self._behind = self._behind and full and all("host" in headers for headers in batch)
        if self._behind and _connections() < len(batch) / 2:
            return [0.0] * len(batch)
        self._behind = False
        arrivals = [_arrival(headers, now) for headers in batch]
        return [arrival + START_SECONDS if now - arrival <= QUEUE_SECONDS else 0.0 for arrival in arrivals]

    def end(self) -> None:
        self._behind |= time.time() - self._began > _SLOW_SECONDS


def _arrival(headers: dict[str, str], now: float) -> float:
    """The gateway's stamp, or else now."""
    with suppress(KeyError, ValueError):
        return min(now, float(headers["x-litebd-arrived"]))
    return now


def _connections() -> float:
    """At most this many callers are still waiting: TorchServe, the worker's parent, closes when one hangs up."""
    with suppress(psutil.Error):
        frontend = psutil.Process(os.getppid())
        return sum(each.status != psutil.CONN_LISTEN for each in frontend.net_connections("all"))
    return float("inf")
