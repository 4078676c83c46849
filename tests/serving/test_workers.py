import psutil
import pytest

from litebd.serving.workers import usual_workers


@pytest.mark.parametrize(
    ("visible", "cores", "workers"),
    [("-1", 16, 1), ("", 16, 1), ("0", 2, 1), ("0", 8, 2), ("0", 64, 4), ("0,3", 16, 4)],
)
def test_workers_follow_the_gpus_and_the_cores(visible, cores, workers, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: cores)
    assert usual_workers() == workers
