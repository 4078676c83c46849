"""The configuration, the gateway and the manifests agree, and `litebd deploy` writes them out."""

import re
import subprocess
import sys

import yaml

from handlers.waiting import GROUP_SECONDS, START_SECONDS
from litebd.serving.config import TUNING
from litebd.serving.properties import read_properties
from tests.deploy.gateway import DEPLOY

MIB = 2**20
PROPERTIES = read_properties(DEPLOY.parent / "config.properties")
POD = yaml.safe_load((DEPLOY / "kubernetes/deployment.yaml").read_text())["spec"]["template"]["spec"]


def nginx(directive):
    return int(re.search(rf"{directive} (\d+)", (DEPLOY / "nginx/nginx.conf").read_text())[1])


def java(flag):
    return int(re.search(rf"{flag}(\d+)m", PROPERTIES["vmargs"])[1]) * MIB


def test_the_memory_bounds_agree():
    largest = nginx("client_max_body_size")
    total, medium, large = (nginx(f"limit_conn {zone}") for zone in ("in_flight", "medium", "large"))
    assert largest == int(PROPERTIES["max_request_size"])
    assert total < int(PROPERTIES["job_queue_size"])
    batch = large * largest + medium * 10**7
    assert medium + large >= TUNING["batchSize"]
    assert batch + (total - medium - large) * 10**6 + 4 * largest < java("-Xmx") - java("-Xmn")
    assert java("MaxDirectMemorySize=") >= java("-Xmx") + 1024 * MIB
    assert POD["containers"][0]["resources"]["limits"]["memory"] == "4Gi"
    assert java("-Xmx") + 150 * MIB + 2 * batch + 1650 * MIB < 4096 * MIB  # Java's own, and the worker at work


def test_the_time_limits_agree():
    limit = nginx("proxy_read_timeout")
    assert f'"responseTimeout": {limit}' in PROPERTIES["models"]
    assert START_SECONDS + 2 * GROUP_SECONDS < limit == TUNING["responseTimeout"]
    assert POD["terminationGracePeriodSeconds"] > limit + 15


def test_deploy_writes_files_that_stand_alone_and_keeps_edits(cli, demo_server, tmp_path):
    assert [cli("deploy", "out", "--name", "shop").status for _ in range(2)] == [0, 0]
    kustomization = yaml.safe_load((tmp_path / "out/kustomization.yaml").read_text())
    named = [*kustomization["resources"], *kustomization["configMapGenerator"][0]["files"], "monitoring/alerts.yaml"]
    assert all((tmp_path / "out" / name).is_file() for name in named)
    assert "/models/shop;" in (tmp_path / "out/nginx/nginx.conf").read_text()
    flags = f"-f out/loadtest/locustfile.py --headless -t 1 --host http://127.0.0.1:{demo_server.ports.inference}"
    keys = demo_server.folder / "key_file.json"
    subprocess.run([sys.executable, "-m", "locust", *flags.split(), "--key-file", keys], check=True, timeout=60)

    (edited := tmp_path / "out/nginx/listen.conf").write_text("listen 9000;")
    assert "listen.conf" in cli("deploy", "out", "--name", "shop").err
    assert edited.read_text() == "listen 9000;"
    assert (cli("deploy", "out", "--force").status, "8000" in edited.read_text()) == (0, True)
