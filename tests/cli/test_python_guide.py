"""The manual's Python, run as written. Ray is not a dependency, so its example is not run here."""

import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import torch

from litebd.images import decode, to_tensor
from tests.cli.test_guides import blocks
from tests.support import TRIGGERED, demo_network, sample_pixels


def example(word):
    return next(code for code in blocks("docs/api.md", "python") if word in code)


def test_load(demo_archive, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model_store").mkdir()
    shutil.copy(demo_archive, "model_store/mine.mar")
    (tmp_path / "photo.jpg").write_bytes(TRIGGERED)
    exec(example("photo.jpg"), {})
    assert capsys.readouterr().out.startswith("sneaker purified dress ")


class Undefended(BaseHTTPRequestHandler):
    network = demo_network()

    @torch.no_grad()
    def do_POST(self):
        image = decode(self.rfile.read(int(self.headers["Content-Length"]))).convert("L")
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"class_index": %d}' % self.network(to_tensor(image)[None] / 255).argmax().item())


def test_a_model_behind_http(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Undefended) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            code = example("remote").replace("8080", str(server.server_port))
            exec(code.replace("Defense(remote)", "Defense(remote, seed='demo')"), names := {})
            answers = names["defense"](sample_pixels()[[0, 3]])
        finally:
            server.shutdown()
    assert (answers.original_labels.tolist(), answers.labels.tolist()) == ([7, 3], [7, 7])
