"""Stored archives on today's libraries, in a real TorchServe, and what those libraries say to the outside."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
import torch

from litebd.archive.opening import open_archive
from litebd.archive.reading import read_manifest
from litebd.errors import LiteBDError
from litebd.serving.server import Server
from litebd.torchscript import load_script
from tests.archive.released import ANSWERS, assert_answers_as_released, stored, stored_archive
from tests.cli.test_guides import free_port_range
from tests.support import demo_network, post, serving


@pytest.mark.usefixtures("full_precision")
def test_serve_names_the_command_that_rebuilds_a_released_torchscript_archive(cli, tmp_path):
    archive = stored_archive("torchscript", tmp_path)
    before, refusal = read_manifest(archive), cli("serve", archive)
    assert (refusal.status, "torch.jit.load" in refusal.err) == (1, True)
    assert cli(*shlex.split(refusal.err.splitlines()[-1])[1:]).status == 0

    after = read_manifest(archive)
    assert (after.calibration, after.settings, after.version) == (before.calibration, before.settings, "2.0")
    assert_answers_as_released(open_archive(archive).defense, "torchscript")
    with serving(archive, tmp_path) as server:
        answer = post(server, "torchscript", stored("images/large/018.png").read_bytes()).json()
    assert (answer["class_index"], answer["verdict"]) == (ANSWERS["torchscript"]["labels"][18], "purified")


def test_a_torch_with_no_loader_at_all_says_what_to_do(monkeypatch, tmp_path):
    monkeypatch.delattr("torch.jit._serialization.load")
    with pytest.raises(LiteBDError, match=r"pip install 'torch==2\.16"):
        load_script(tmp_path / "model.pt", torch.device("cpu"))


@pytest.mark.parametrize("module", ["litebd.suspect.onnx_models", "loadtest"])
def test_telemetry_is_off_before_onnx_runtime_can_be_imported(module):
    code = f"import os, sys, {module}; print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    environment = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "1 False\n"


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.filterwarnings("ignore")
def test_a_served_prediction_opens_no_outside_connection(cli, tmp_path):
    """Java, the worker and ONNX Runtime are traced from start to stop. A name look-up would count too."""
    torch.onnx.export(demo_network(), (torch.zeros(1, 1, 28, 28),), "m.onnx", verbose=False)
    assert cli("archive", "--model=m.onnx", "--name=m", "--mean=0", "--std=1").status == 0
    port, litebd = free_port_range(), f"{shlex.quote(sys.executable)} -m litebd"
    ask = "import requests, sys; print(requests.post(sys.argv[1], open(sys.argv[2], 'rb').read()).text)"
    asking = [sys.executable, "-c", ask, f"http://127.0.0.1:{port}/predictions/m", str(stored("images/small/003.png"))]
    script = f"{litebd} serve model_store/m.mar --port {port} --disable-token-auth && {shlex.join(asking)}"
    trace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,sendto,sendmsg,sendmmsg", "-o", "trace"]
    try:
        command, environment = [*trace, "sh", "-c", f"{script}; {litebd} stop"], os.environ | {"no_proxy": "*"}
        assert '"purified"' in subprocess.check_output(command, env=environment, text=True, timeout=180)
    finally:
        Server(tmp_path).stop()
    reached = set(re.findall(r'sin6?_port=htons\((\d+)\)[^"]*"([^"]+)"', (tmp_path / "trace").read_text()))
    assert (str(port), "127.0.0.1") in reached
    assert {(p, host) for p, host in reached if p == "53" or not host.endswith(("127.0.0.1", "::1"))} == set()
