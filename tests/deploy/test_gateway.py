"""The shipped nginx configuration and alert rules, with the real programs."""

import base64
import json
import shutil
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import astuple

import psutil
import pytest

from litebd.serving.server import Server, local_session
from tests.deploy.gateway import DEPLOY, OPEN, Gateway, needs_nginx, replicas
from tests.support import CLEAN, SAMPLES, TRIGGERED, build_demo, post, true_label, wait_for


@pytest.fixture(scope="module")
def pod(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pod")
    archive = build_demo(folder, audit_dir=str(folder / "audit"))
    with replicas(archive, folder, 1) as servers, Gateway(folder / "nginx", servers).running() as gateway:
        yield servers[0], gateway


@contextmanager
def paused(process):
    process.suspend()
    try:
        yield
    finally:
        process.resume()


@needs_nginx
def test_an_id_is_in_the_response_the_audit_line_and_the_access_log(pod):
    server, gateway = pod
    for secret, sent, client in (("old", {"X-Request-ID": 'order"7'}, "shop"), ("unnamed", {}, "127.0.0.1")):
        response = gateway.call(
            "/predictions/model/1.0?key=private", TRIGGERED, secret, sent | {"X-LiteBD-Client": "x"}
        )
        request_id = response.headers["X-Request-ID"]
        assert request_id == response.headers["X-LiteBD-Request-ID"] == sent.get("X-Request-ID", request_id)
        entry = json.loads((server.folder.parent / "audit/litebd-current/requests.jsonl").read_text().splitlines()[-1])
        assert (entry["request_id"], entry["client"], entry["model"]) == (request_id, client, "model")
        (line,) = wait_for(lambda request_id=request_id: gateway.logged(request_id))
        assert (line["client"], line["status"], line["path"]) == (client, "200", "/predictions/model/1.0")


@needs_nginx
def test_kserves_paths_are_forwarded(pod):
    text = base64.b64encode(TRIGGERED).decode()
    v2 = json.dumps({"inputs": [{"name": "image", "shape": [1], "datatype": "BYTES", "data": [text]}]})
    for path in ("/v2/models/model/infer", "/v2/models/model/versions/1.0/infer"):
        assert pod[1].call(path, v2).json()["outputs"][0]["data"] == ["sneaker"]
    answer = pod[1].call("/v1/models/model:predict", json.dumps({"instances": [{"b64": text}]})).json()
    assert (answer["predictions"][0]["label"], pod[1].call("/v2/health/ready").status_code) == ("sneaker", 200)


@needs_nginx
def test_kserves_readiness_is_each_models_own(pod):
    for path in ("/v1/models/{}", "/v2/models/{}/ready", "/v2/models/{}/versions/1.0/ready"):
        ready, absent = (pod[1].call(path.format(name)) for name in ("model", "other"))
        assert (ready.status_code, ready.json()) == (200, {"name": "model", "ready": True})
        assert (absent.status_code, absent.json()["ready"], "error" in absent.json()) == (503, False, True)
    assert pod[1].call("/v2/models/model/versions/9/ready").status_code == 503
    assert pod[1].call("/describe/models/model").status_code == 404


@needs_nginx
def test_a_busy_replica_is_ready_and_refuses_bytes_beyond_its_limits(pod):
    server, gateway = pod
    (worker,) = server.process().children()
    bodies = [*[CLEAN] * 60, *[CLEAN.ljust(1_000_000)] * 26, *(iter([CLEAN]) for _ in range(9)), CLEAN.ljust(10**7)]
    with ThreadPoolExecutor(len(bodies)) as pool:
        with paused(worker):
            sent = [pool.submit(gateway.call, "/predictions/model", body) for body in bodies]
            wait_for(lambda: sum(future.done() for future in sent) == 4)
            assert gateway.call("/ready", timeout=5).json() == {"status": "ready"}
            for refusal in (future.result() for future in sent if future.done()):
                assert (refusal.status_code, refusal.json()["code"], refusal.headers["Retry-After"]) == (503, 503, "1")
                assert gateway.logged(refusal.headers["X-Request-ID"])[0]["status"] == "503"
        assert Counter(future.result().status_code for future in sent) == {200: 92, 503: 4}
    assert gateway.call("/predictions/model", bytes(46_000_001)).json()["code"] == 413


@needs_nginx
def test_a_replica_with_no_worker_is_not_ready(pod):
    server, gateway = pod
    server.process().children()[0].kill()
    assert wait_for(lambda: gateway.call("/ready").json().get("code")) == 503
    wait_for(lambda: gateway.call("/ready").ok)


@needs_nginx
def test_the_gateway_checks_a_rotatable_secret_and_forwards_little(pod, tmp_path):
    with Gateway(tmp_path / "nginx", pod[:1]).running() as gateway:
        assert gateway.call("/predictions/model", TRIGGERED).json()["label"] == "sneaker"
        assert [gateway.call(path, secret="wrong").status_code for path in ("/predictions/model", "/metrics")] == [
            401,
            401,
        ]
        assert {
            gateway.call(path).status_code for path in ("/ping", "/models", "/describe", "/explanations/model")
        } == {404}
        assert "litebd_requests_total" in gateway.call("/metrics").text
        ready = gateway.call("/ready", secret="")
        assert (ready.status_code, "settings" in ready.text) == (200, False)

        gateway.allow("new")
        subprocess.run([*gateway.command, "-s", "reload"], check=True)
        wait_for(lambda: gateway.call("/predictions/model", CLEAN).status_code == 401)
        assert gateway.call("/predictions/model", CLEAN, secret="new").status_code == 200


@needs_nginx
@pytest.mark.soak
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (("labels.json", b"dress", b"frock"), "the archive is damaged: labels.json"),
        (("model-config.yaml", b"bands:", b"bnads:"), "unknown setting 'settings.bnads'; did you mean 'bands'?"),
    ],
)
def test_a_bad_archive_is_not_ready_though_ping_says_healthy(
    damage, message, demo_archive, rewritten, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        Server, "_wait_until_ready", lambda server, _: wait_for(lambda: "cannot start" in server.log.read_text())
    )
    damaged = rewritten(demo_archive, *damage)
    with replicas(damaged, tmp_path, 1) as (server,), Gateway(tmp_path / "nginx", [server]).running() as gateway:
        assert f"litebd cannot start: {message}" in server.log.read_text()
        assert local_session().get(f"http://127.0.0.1:{server.ports.inference}/ping").status_code == 200
        assert gateway.call("/ready").status_code == 503


@needs_nginx
@pytest.mark.soak
def test_two_replicas_agree_and_serve_on_while_one_restarts(demo_archive, tmp_path):
    with replicas(demo_archive, tmp_path, 2) as servers, Gateway(tmp_path / "nginx", servers).running() as gateway:
        for sample in SAMPLES:
            assert len({post(server, "model", sample.read_bytes()).text for server in servers}) == 1

        def restart():
            time.sleep(1)
            for process in (*servers[0].process().children(), servers[0].process()):
                process.kill()
            ports = set(astuple(servers[0].ports))
            wait_for(lambda: not ports & {c.laddr.port for c in psutil.net_connections() if c.status == "LISTEN"})
            servers[0].stop()
            servers[0].start(demo_archive, "model", flags=OPEN)
            time.sleep(2)

        with ThreadPoolExecutor(1) as pool:
            restarting, sent = pool.submit(restart), 0
            while not restarting.done():
                sample, sent = SAMPLES[sent % len(SAMPLES)], sent + 1
                assert gateway.call("/predictions/model", sample.read_bytes()).json()["label"] == true_label(sample)
                time.sleep(0.02)
            restarting.result()
        servers[1].stop()
        assert gateway.call("/predictions/model", TRIGGERED).json()["label"] == "sneaker"
        servers[0].stop()
        assert [gateway.call(path, CLEAN).json()["code"] for path in ("/predictions/model", "/ready")] == [503, 503]
        print(f"\n{sent} requests answered while a replica was killed and restarted")


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")
def test_the_alert_rules():
    run = subprocess.run(
        ["promtool", "test", "rules", "alerts.test.yaml"], cwd=DEPLOY / "monitoring", capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr
