"""The shipped nginx configuration, in front of real servers."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from litebd.serving.server import Server, free_ports, local_session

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
        if os.getuid() == 0:  # its workers would run as nobody, who cannot write to this folder
            self.command += ["-g", "user root;"]

    def allow(self, secret):
        (self.folder / "secrets/tokens.conf").write_text(f'"Bearer {secret}" shop; "Bearer unnamed" 1;')

    def call(self, path, body=None, secret="old", headers=None, timeout=150):
        headers = {"Authorization": f"Bearer {secret}", "Content-Type": "application/x-www-form-urlencoded"} | (
            headers or {}
        )
        return local_session().request(
            "POST" if body else "GET",
            f"http://127.0.0.1:{self.port}{path}",
            data=body,
            headers=headers,
            timeout=timeout,
        )

    def logged(self, request_id):
        lines = map(json.loads, (self.folder / "access.log").read_text().splitlines())
        return [line for line in lines if line["request_id"] == request_id]

    @contextmanager
    def running(self):
        with (self.folder / "access.log").open("a") as log:
            subprocess.run(self.command, check=True, stdout=log)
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
