"""Archives other than the demo, each in a real TorchServe."""

import base64
import json
import socket
import subprocess
import sys
import time
import zipfile
from dataclasses import replace
from urllib.parse import unquote

import pytest
import timm
import torch
from PIL import Image

from handlers.devices import assigned_device
from litebd.archive.opening import open_archive
from litebd.errors import LiteBDError
from litebd.serving.config import Config, Ports
from litebd.serving.predictor import Predictor
from litebd.serving.server import Server, free_ports, local_session
from tests.cli.test_guides import free_port_range
from tests.colours import write
from tests.support import (
    CLEAN,
    TRIGGERED,
    build_demo,
    demo_network,
    encoded,
    photo,
    post,
    post_together,
    save_script,
    scenes,
    scrape,
    serving,
    wait_for,
)


@pytest.mark.parametrize(("upscaler", "rule"), [("realesrgan", "guarded"), ("swinir", "paper")])
def test_the_papers_upscalers_are_packed_and_served(upscaler, rule, upscaler_files, tmp_path):
    calibrated = {
        "calibration": write(tmp_path / "clean", scenes(20, 1, (28, 28))),
        "false_alarms": 0.5,
        "witness": "none",
    }
    options = calibrated if rule == "guarded" else {}
    archive = build_demo(tmp_path, upscaler=upscaler_files[upscaler], rule=rule, bands=8, **options)
    (expected,) = Predictor(open_archive(archive)).predict([TRIGGERED])
    with serving(archive, tmp_path) as server:
        answer = post(server, "demo", TRIGGERED).json()
    assert (answer["class_index"], answer["verdict"]) == (expected.index, "purified")
    with zipfile.ZipFile(archive) as contents:
        assert contents.read("upscaler.pth") == upscaler_files[upscaler].read_bytes()


def test_odd_labels_an_audit_log_a_full_disk_and_a_killed_worker(tmp_path):
    labels = [f'{index} "靴"\nb: c, d|\\' for index in range(10)]
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    archive = build_demo(tmp_path, labels=tmp_path / "labels.json", response="brief", audit_dir=str(tmp_path / "audit"))
    with serving(archive, tmp_path) as server:
        response = post(server, "demo", TRIGGERED, {"Accept": "image/png"})
        assert set(response.json()) == {"label", "class_index", "probabilities", "verdict"}
        assert response.json()["label"] == unquote(response.headers["X-LiteBD-Label"]) == labels[7]
        time.sleep(0.3)
        exported = scrape(server).partition('original_label="')[2].partition('",')[0]
        assert unquote(json.loads(f'"{exported}"')) == labels[3]
        entry = json.loads((tmp_path / "audit/litebd-current/requests.jsonl").read_text())
        assert (entry["original_label"], entry["model"], entry["version"]) == (labels[3], "demo", "1.0")
        assert (entry["request_id"], entry["evidence"] > 0) == (response.headers["X-Request-ID"], True)

        (tmp_path / "audit/litebd-current/requests.jsonl").unlink()
        (tmp_path / "audit/litebd-current/requests.jsonl").symlink_to("/dev/full")
        assert post(server, "demo", TRIGGERED).json()["label"] == labels[7]

        (worker,) = server.process().children()
        worker.kill()
        statuses = [post(server, "demo", CLEAN).status_code for _ in range(3)]
        assert statuses[1:] == [200, 200]


FRAGILE = """
import torch
from litebd.suspect.small_cnn import small_cnn

class Fragile(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.network = small_cnn(10)

    def forward(self, pixels):
        if len(pixels) > 16:
            raise torch.OutOfMemoryError
        if (pixels.amin((1, 2, 3)) == 1).any():
            raise ValueError("white")
        return self.network(pixels) * torch.where(pixels.amax((1, 2, 3)) == 0, torch.nan, 1)[:, None]
"""


def test_a_classifier_that_raises_gives_nan_or_runs_out_of_memory(cli, tmp_path):
    (tmp_path / "model.py").write_text(FRAGILE)
    torch.save(demo_network().state_dict(prefix="network."), tmp_path / "weights.pt")
    flags = "--model=weights.pt --arch=model.py --name=m --input-size=28 --mean=0 --std=1 --trust-model-code"
    assert cli("archive", *flags.split(), "--set=seed=demo").status == 0
    white, black = (encoded(Image.new("L", (28, 28), level)) for level in (255, 0))
    with serving(tmp_path / "model_store/m.mar", tmp_path, tuning={"maxBatchDelay": 200}) as server:
        workers = server.process().children()
        answers = [response.json() for response in post_together(server, "m", [white, black, *[CLEAN, TRIGGERED] * 12])]
        assert [answer["code"] for answer in answers[:2]] == [500, 500]
        assert [answer["class_index"] for answer in answers[2:]] == [7] * 24
        wait_for(lambda: 'cause="defense_failed"' in scrape(server))
        assert server.process().children() == workers


# The stock handler calls what torch has removed, so its worker alone gets that back.
WITH_JIT_LOAD = """
import sys
if "--sock-type" in sys.orig_argv:
    import torch
    torch.jit.load = torch.jit._serialization.load
"""


def test_a_wrapped_archive_answers_like_the_stock_handler(cli, tmp_path, monkeypatch):
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", num_classes=6)
    network.fc.weight.data *= 100
    save_script(network, tmp_path / "model.pt")
    (tmp_path / "index_to_name.json").write_text(json.dumps({index: ["n0", f"class {index}"] for index in range(6)}))
    flags = "--model-name shop --version 2.3 --serialized-file model.pt --handler image_classifier"
    flags += " --extra-files index_to_name.json"
    subprocess.run([sys.executable, "-m", "model_archiver.model_packaging", *flags.split()], check=True, cwd=tmp_path)
    flags = (
        "--model shop.mar --name shop --export-path defended --trust-model-code --set response=stock --set rule=none"
    )
    assert cli("archive", *flags.split()).status == 0
    images = [encoded(photo(size), "JPEG") for size in ((500, 375), (301, 640))]

    def clients(server):
        """They send no token."""
        send, text = local_session().post, base64.b64encode(images[1]).decode()
        return [
            send(server.url("shop"), images[0]),
            send(server.url("shop/2.3"), files={"data": images[1]}),
            send(server.url("shop"), text, headers={"Content-Type": "text/plain"}),
        ]

    (tmp_path / "stock").mkdir()
    (tmp_path / "stock/sitecustomize.py").write_text(WITH_JIT_LOAD)
    stock = Server(tmp_path, Ports.starting_at(port := free_port_range()))
    config = Config.of([(tmp_path / "shop.mar", "shop")]).without_tokens()
    try:
        with monkeypatch.context() as patch:
            patch.setenv("PYTHONPATH", str(tmp_path / "stock"))
            stock.launch(replace(config, values=config.values | {"decode_input_request": "true"}))
        before = clients(stock)
        stock.stop()
        assert cli("serve", "defended/shop.mar", "--port", port, "--disable-token-auth").status == 0
        after = clients(stock)
    finally:
        stock.stop()
    for theirs, ours in zip(before, after, strict=True):
        assert list(ours.json()) == list(theirs.json())
        assert ours.json() == pytest.approx(theirs.json(), abs=1e-3)
        assert ours.headers["X-LiteBD-Verdict"] == "unchanged"


def test_a_missing_package_is_named_at_start_up(demo_archive, tmp_path, rewritten):
    archive = rewritten(demo_archive, "requirements.txt", b"torch>=", b"no_such_package\ntorch>=")
    server = Server(tmp_path, free_ports())
    with pytest.raises(LiteBDError, match="pip install no_such_package"):
        server.start(archive, "demo")
    assert server.process() is None


def test_a_taken_port_is_named(demo_archive, tmp_path):
    server = Server(tmp_path, free_ports())
    with (
        socket.create_server(("127.0.0.1", server.ports.metrics)),
        pytest.raises(LiteBDError, match=f"port {server.ports.metrics} is taken"),
    ):
        server.start(demo_archive, "demo")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_gpu_that_torch_cannot_use_stops_the_start(demo_archive, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with pytest.raises(LiteBDError, match="assigned GPU 0, which torch cannot use"):
        Server(tmp_path, free_ports()).start(demo_archive, "demo")
    for hidden in ("-1", ""):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", hidden)
        assert assigned_device(0).type == "cpu"
