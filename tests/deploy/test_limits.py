"""Large bodies, large inputs and slow models, against a real server on loopback: `make soak`."""

import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Event

import psutil
import pytest
import requests
import torch
from PIL import Image

from litebd.serving.server import local_session
from tests.deploy.gateway import Gateway, needs_nginx, replicas
from tests.support import CLEAN, encoded, photo, wait_for

pytestmark = pytest.mark.soak
WITNESS_MIB = 250  # kept free for the witness, which these archives lack
MODEL = """
import pathlib, time, torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Conv2d(3, 16, 3, 2), torch.nn.ReLU(), torch.nn.Conv2d(16, 10, 3, 2))

    def forward(self, pixels):
        time.sleep(float(pathlib.Path({pace!r}).read_text()) * len(pixels))
        return self.layers(pixels).mean((2, 3))
"""


@pytest.fixture
def pod(cli, tmp_path, monkeypatch):
    """Starts a model whose seconds an image are whatever the file `pace` says."""
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-XX:MaxRAM=4g")

    @contextmanager
    def start(side, rule):
        (tmp_path / "pace").write_text("0")
        (tmp_path / "model.py").write_text(source := MODEL.format(pace=str(tmp_path / "pace")))
        exec(source, names := {})
        torch.save(names["Model"]().state_dict(), tmp_path / "weights.pt")
        flags = f"--model=weights.pt --arch=model.py --name=m --input-size={side} --mean=0 --std=1 --set=rule={rule}"
        assert cli("archive", *flags.split(), "--trust-model-code").status == 0
        with replicas(tmp_path / "model_store/m.mar", tmp_path, 1) as (server,):
            workers = server.process().children()
            yield server
            assert server.process().children() == workers

    return start


@contextmanager
def capped(server, total, worker=None):
    """Fails if Java and the worker together, or the worker alone, ever hold more than so many MiB."""
    processes, peaks, done = [server.process(), *server.process().children()], [0, 0, 0], Event()

    def watch():
        while not done.wait(0.02):
            sizes = [process.memory_info().rss >> 20 for process in processes]
            peaks[:] = map(max, peaks, (*sizes, sum(sizes)), strict=False)

    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(watch)
        try:
            yield
        finally:
            done.set()
        watching.result()
    print(f"peak MiB of Java, the worker and both: {peaks}")
    assert peaks[2] + WITNESS_MIB < total
    assert peaks[1] + WITNESS_MIB < (worker or total)


def direct(server):
    return lambda body: local_session().post(server.url("model"), body, timeout=150)


def burst(send, bodies):
    def status(body):
        with suppress(requests.ConnectionError):
            return send(body).status_code
        return "closed"

    with ThreadPoolExecutor(len(bodies)) as pool:
        statuses = Counter(pool.map(status, bodies))
    print(f"\n{len(bodies)} x {len(bodies[0]) / 1e6:.1f} MB: {dict(statuses)}")
    return statuses


def bitmap(megabytes):
    return encoded(Image.new("RGB", (int((megabytes * 1e6 / 3) ** 0.5),) * 2), "BMP")


def test_a_bare_server_holds_thirty_large_uploads_and_sheds_more(pod):
    with pod(32, "guarded") as server:
        with capped(server, 4096):
            assert burst(direct(server), [bitmap(30)] * 30) == {200: 30}
        with capped(server, 4096):
            (worker,) = server.process().children()
            with ThreadPoolExecutor(1) as pool:
                worker.suspend()  # so that the heap fills, and the next batch is as large as any can be
                try:
                    flood = pool.submit(burst, direct(server), [bitmap(30)] * 60)
                    wait_for(lambda: "OutOfMemoryError" in server.log.read_text())
                    time.sleep(15)
                finally:
                    worker.resume()
            assert {200, 507} <= set(flood.result()) <= {200, 507, "closed"}
        start = time.monotonic()
        assert (direct(server)(CLEAN).status_code, time.monotonic() - start < 5) == (200, True)


@needs_nginx
def test_any_burst_through_the_gateway_gets_answers_or_503s(pod, tmp_path):
    with pod(32, "guarded") as server, Gateway(tmp_path / "nginx", [server]).running() as gateway:
        for bodies in ([bitmap(5.7)] * 150, [bitmap(33)] * 20 + [bitmap(9.9)] * 40 + [bitmap(0.99)] * 200):
            with capped(server, 4096):
                assert set(burst(lambda body: gateway.call("/predictions/model", body), bodies)) == {200, 503}
        assert "OutOfMemoryError" not in server.log.read_text()


def test_the_largest_photos_are_decoded_one_at_a_time(pod, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", str(psutil.cpu_count()))
    (turned := Image.Exif())[0x0112] = 6
    with pod(32, "none") as server, capped(server, 4096, worker=1900):
        assert burst(direct(server), [encoded(Image.new("RGB", (9248, 6936)), "JPEG", exif=turned)] * 6) == {200: 6}


def test_a_1024_pixel_model_stays_under_3_gib(pod):
    with pod(1024, "guarded") as server, capped(server, 3072):
        statuses = burst(direct(server), [encoded(photo((1200, 900), seed), "JPEG") for seed in range(30)])
    assert statuses[200] >= 8
    assert set(statuses) <= {200, 503}  # a slow machine runs out of time


def test_callers_who_hung_up_do_not_keep_others_waiting(pod, tmp_path):
    request = f"POST /predictions/model HTTP/1.1\r\nHost: x\r\nContent-Length: {len(CLEAN)}\r\n\r\n".encode() + CLEAN
    with pod(32, "none") as server:
        (tmp_path / "pace").write_text("0.5")
        callers = [socket.create_connection(("127.0.0.1", server.ports.inference)) for _ in range(100)]
        for caller in callers:
            caller.sendall(request)
        time.sleep(0.3)
        for caller in callers:
            caller.close()
        start = time.monotonic()
        status = direct(server)(CLEAN).status_code
        print(f"\n{status} after {time.monotonic() - start:.0f} s, where the abandoned work would take 50 s")
        assert time.monotonic() - start < 35  # the batch under way, and the caller's own
        (tmp_path / "pace").write_text("0.05")
        assert burst(direct(server), [CLEAN] * 100) == {200: 100}


@needs_nginx
def test_a_slow_model_stays_ready_and_meets_one_time_limit(pod, tmp_path):
    with pod(32, "none") as server, Gateway(tmp_path / "nginx", [server]).running() as gateway:
        (tmp_path / "pace").write_text("65")
        with ThreadPoolExecutor(61) as pool:
            first = pool.submit(gateway.call, "/predictions/model", CLEAN)
            time.sleep(2)
            behind = [pool.submit(gateway.call, "/predictions/model", CLEAN) for _ in range(60)]
            while not first.done():
                assert gateway.call("/ready", timeout=5).ok
                time.sleep(2)
        assert (first.result().status_code, {future.result().json()["code"] for future in behind}) == (200, {503})


@needs_nginx
def test_a_worker_that_never_answers_is_replaced_after_the_time_limit(demo_archive, tmp_path):
    with replicas(demo_archive, tmp_path, 1) as (server,), Gateway(tmp_path / "nginx", [server]).running() as gateway:
        server.process().children()[0].suspend()
        start = time.monotonic()
        with ThreadPoolExecutor(2) as pool:
            codes = set(pool.map(lambda _: gateway.call("/predictions/model", CLEAN).json()["code"], range(2)))
        assert (codes <= {500, 504}, 119 < time.monotonic() - start < 125) == (True, True)
        wait_for(lambda: gateway.call("/predictions/model", CLEAN).ok)
