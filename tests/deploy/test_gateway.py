"""The shipped nginx configuration and alert rules, with the real programs."""

import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import astuple
from pathlib import Path

import psutil
import pytest

from litebd.serving.server import Server, free_ports, local_session
from tests.support import CLEAN, SAMPLES, TRIGGERED, post, true_label, wait_for

DEPLOY = Path(__file__).parents[2] / "deploy"
OPEN = ("--disable-token-auth",)
needs_nginx = pytest.mark.skipif(not shutil.which("nginx"), reason="needs nginx")


class Gateway:
    def __init__(self, folder, replicas):
        self.folder, self.port = folder, free_ports().inference
        shutil.copytree(DEPLOY / "nginx", folder)
        (folder / "listen.conf").write_text(f"listen 127.0.0.1:{self.port};")
        blocks = {
            api: "".join(f"server 127.0.0.1:{getattr(replica.ports, api)} fail_timeout=1s;" for replica in replicas)
            for api in ("inference", "management", "metrics")
        }
        (folder / "upstreams.conf").write_text(
            "".join(f"upstream {api} {{{servers}}}" for api, servers in blocks.items())
        )
        (folder / "secrets").mkdir()
        self.allow("old")
        self.command = ["nginx", "-p", folder, "-e", "stderr", "-c", folder / "nginx.conf"]

    def allow(self, secret):
        (self.folder / "secrets/tokens.conf").write_text(f'"Bearer {secret}" 1;')

    def call(self, path, body=None, secret="old"):
        headers = {"Authorization": f"Bearer {secret}", "Content-Type": "application/x-www-form-urlencoded"}
        return local_session().request(
            "POST" if body else "GET", f"http://127.0.0.1:{self.port}{path}", data=body, headers=headers, timeout=30
        )

    @contextmanager
    def running(self):
        subprocess.run(self.command, check=True)
        try:
            yield self
        finally:
            subprocess.run([*self.command, "-s", "stop"], check=True)


@contextmanager
def replicas(archive, folder, count):
    servers = [Server(folder / f"replica{index}", free_ports()) for index in range(count)]
    try:
        for server in servers:
            server.start(archive, "model", flags=OPEN)
        yield servers
    finally:
        for server in servers:
            server.stop()


@needs_nginx
def test_the_gateway_checks_a_rotatable_secret_and_forwards_little(demo_archive, tmp_path):
    with replicas(demo_archive, tmp_path, 1) as servers, Gateway(tmp_path / "nginx", servers).running() as gateway:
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
        print(f"\n{sent} requests answered while a replica was killed and restarted")


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")
def test_the_alert_rules():
    run = subprocess.run(
        ["promtool", "test", "rules", "alerts.test.yaml"], cwd=DEPLOY / "monitoring", capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr
