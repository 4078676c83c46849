"""Long runs against a real server on loopback: `make soak`."""

import http.client
import json
import os
import shutil
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest
import requests

from litebd.serving.server import free_ports, local_session
from tests.support import CLEAN, SAMPLES, locust_command, post, serving, true_label, wait_for

pytestmark = pytest.mark.soak
MONITORING = Path(__file__).parents[2] / "deploy/monitoring"
GOOD = [(sample.read_bytes(), true_label(sample)) for sample in SAMPLES]
BAD = [(body, None) for body in (b"", b"hello", CLEAN[:120], b'{"data": "?"}', b"{", CLEAN[:16] + bytes(99))]


def request_number(number):
    """One in ten is malformed, and one in ten triggered."""
    if number % 10 == 0:
        return BAD[number // 10 % len(BAD)]
    return GOOD[2 + number // 10 % 4] if number % 10 == 5 else GOOD[number % 2]


def send(server, numbers, clients=48):
    """Count the statuses. An answer that belongs to another request counts as "wrong"."""
    headers = server.headers()

    def client(share):
        seen = Counter()
        with closing(http.client.HTTPConnection("127.0.0.1", server.ports.inference, timeout=60)) as connection:
            for body, label in map(request_number, share):
                connection.request("POST", "/predictions/demo", body, headers)
                response = connection.getresponse()
                answer = json.loads(response.read())
                seen[response.status if response.status >= 500 or answer.get("label") == label else "wrong"] += 1
                if response.status != 200:
                    connection.close()
        return seen

    with ThreadPoolExecutor(clients) as pool:
        return sum(pool.map(client, [numbers[start::clients] for start in range(clients)]), Counter())


def test_100_000_requests(demo_archive, tmp_path):
    with serving(demo_archive, tmp_path) as server:
        (worker,) = server.process().children()
        statuses, megabytes = Counter(), []
        for start in range(0, 100_000, 10_000):
            statuses += send(server, range(start, start + 10_000), clients=47)
            megabytes.append([process.memory_info().rss // 2**20 for process in (worker, server.process())])
        print(f"\n{dict(statuses)}; worker and frontend MiB after each 10,000: {megabytes}")
        assert server.process().children() == [worker]
    assert (statuses[200], statuses[400] + statuses[415]) == (90_000, 10_000)
    assert all(last < 1.1 * settled for settled, last in zip(megabytes[2], megabytes[-1], strict=True))


def test_a_worker_killed_under_load_fails_only_its_batch(demo_archive, tmp_path):
    with serving(demo_archive, tmp_path) as server, ThreadPoolExecutor(1) as pool:
        load = pool.submit(send, server, range(3000))
        time.sleep(1.5)
        (worker,) = server.process().children()
        worker.kill()
        assert not load.done()
        statuses = load.result()
        print(f"\n{dict(statuses)}")
        assert statuses["wrong"] == 0
        assert sum(count for status, count in statuses.items() if status >= 500) <= 32
        assert server.process().children() != [worker]
        assert post(server, "demo", CLEAN).status_code == 200


def test_overload_gets_503s_and_then_recovers(demo_archive, tmp_path):
    with serving(demo_archive, tmp_path) as server, ThreadPoolExecutor(300) as pool:
        (worker,) = server.process().children()
        worker.suspend()  # so the queue fills, and any answer that comes did not wait for the worker
        try:
            sent = [pool.submit(post, server, "demo", CLEAN) for _ in range(300)]
            wait_for(lambda: sum(future.done() for future in sent) >= 300 - 256 - 32)
            assert {future.result().status_code for future in sent if future.done()} == {503}
        finally:
            worker.resume()
        assert Counter(future.result().status_code for future in sent)[200] >= 256
        assert post(server, "demo", CLEAN).status_code == 200


def test_locust_survives_a_tokens_renewal(demo_server):
    keys = demo_server.folder / "key_file.json"
    with subprocess.Popen(
        locust_command(demo_server, "-t", "8", "--key-file", keys), stderr=subprocess.PIPE, text=True
    ) as locust:
        time.sleep(5)
        address = f"http://127.0.0.1:{demo_server.ports.management}/token?type=inference"
        local_session().get(address, headers=demo_server.headers("API")).raise_for_status()
        assert "token renewed" in locust.communicate(timeout=60)[1]
    assert locust.returncode == 0


@pytest.mark.skipif(not shutil.which("prometheus"), reason="needs prometheus")
def test_prometheus_sees_the_attack_and_the_dashboard_has_data(demo_server, tmp_path):
    port = free_ports().inference
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(MONITORING / "alerts.yaml")],
        "scrape_configs": [
            {"job_name": "litebd", "static_configs": [{"targets": [f"127.0.0.1:{demo_server.ports.metrics}"]}]}
        ],
    }
    (tmp_path / "prometheus.yaml").write_text(json.dumps(config))

    def query(expression):
        with suppress(requests.RequestException):
            return (
                local_session()
                .get(f"http://127.0.0.1:{port}/api/v1/query", params={"query": expression})
                .json()["data"]["result"]
            )

    flags = ["--config.file=prometheus.yaml", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{port}"]
    with subprocess.Popen(
        ["prometheus", *flags], cwd=tmp_path, stderr=subprocess.DEVNULL, env={"PATH": os.environ["PATH"]}
    ) as prometheus:
        try:
            post(demo_server, "demo", b"hello")
            subprocess.run(
                locust_command(demo_server, "-t", "20"), cwd=demo_server.folder, check=True, capture_output=True
            )
            (alert,) = wait_for(lambda: query('ALERTS{alertname="BackdoorInUse"}'))
            assert alert["metric"]["original_label"] == "dress"
            for panel in json.loads((MONITORING / "dashboard.json").read_text())["panels"]:
                for target in panel["targets"]:
                    assert query(target["expr"].replace("$model", "demo").replace("$__rate_interval", "1m")), panel[
                        "title"
                    ]
        finally:
            prometheus.terminate()
