"""The demo archive in a real TorchServe."""

import base64
import json
import subprocess
import sys
import time
import zipfile

import grpc
import numpy as np
import pytest
import ts
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from litebd.images import decode, to_tensor
from litebd.serving.server import local_session
from tests.support import (
    CLEAN,
    SAMPLES,
    TRIGGERED,
    demo_network,
    encoded,
    photo,
    post,
    post_together,
    scrape,
    true_label,
)

FORM = "application/x-www-form-urlencoded"


def test_each_sample_gets_its_true_class(demo_server):
    stages = set()
    for sample, response in zip(
        SAMPLES, post_together(demo_server, "demo", [s.read_bytes() for s in SAMPLES]), strict=True
    ):
        answer, clean = response.json(), sample.name.startswith("clean")
        assert response.headers["content-type"] == "application/json"
        assert (answer["label"], answer["verdict"]) == (true_label(sample), "unchanged" if clean else "purified")
        assert answer["defense"]["original_label"] == (true_label(sample) if clean else "dress")
        assert len(answer["probabilities"]) == 5
        stages.add(answer["defense"]["stage"])
    assert stages == {None, 1, 2}


def test_the_command_line_gives_the_servers_answers(demo_server, demo_archive, cli):
    for sample, line in zip(SAMPLES, cli("predict", demo_archive, *SAMPLES).lines, strict=True):
        served = post(demo_server, "demo", sample.read_bytes()).json()
        assert line.pop("probabilities") == pytest.approx(served.pop("probabilities"), abs=1e-3)
        assert line == {"file": str(sample), **served, "evidence": line["evidence"]}


def test_raw_multipart_and_json_agree(demo_server):
    forms = [
        {"data": TRIGGERED},
        {"files": {"data": TRIGGERED}},
        {"files": {"data": ("é" * 127, TRIGGERED)}, "data": {"note": "ignored"}},
        {"data": base64.b64encode(TRIGGERED), "headers": {"Content-Type": "text/plain"}},
        {"json": {"data": base64.b64encode(TRIGGERED).decode()}},
    ]
    forms += [
        {"data": TRIGGERED, "headers": {"Content-Type": kind}}
        for kind in ("image/png", "text/plain", "application/json")
    ]
    assert [post(demo_server, "demo", **form).json()["label"] for form in forms] == ["sneaker"] * 8


@pytest.mark.parametrize("fields", [("data", "data2"), ("data", "data"), ("a", "b")])
def test_two_files_are_refused(demo_server, fields):
    first = encoded(photo(), "JPEG", quality=100)
    assert post(demo_server, "demo", files=list(zip(fields, (first, CLEAN), strict=True))).status_code == 400


def test_a_request_keeps_its_own_id_or_gets_torchserves(demo_server):
    for body in (CLEAN, b"hello"):
        assert post(demo_server, "demo", body, {"x-request-ID": "order-7"}).headers["X-LiteBD-Request-ID"] == "order-7"
    for sent in ({}, {"X-Request-ID": "x" * 201}, {"X-Request-ID": "é b"}):
        headers = post(demo_server, "demo", CLEAN, sent).headers
        assert headers["X-LiteBD-Request-ID"] == headers["X-Request-ID"]


def test_a_request_that_waited_too_long_at_the_gateway_is_refused_alone(demo_server):
    late, fresh = (post(demo_server, "demo", CLEAN, {"X-LiteBD-Arrived": str(time.time() - age)}) for age in (31, 5))
    assert (late.status_code, late.json()["type"], fresh.status_code) == (503, "ServiceUnavailableException", 200)


def test_a_bad_image_harms_no_batch_mate(demo_server):
    responses = post_together(demo_server, "demo", [CLEAN, b"", TRIGGERED, b"hello", CLEAN[:150], CLEAN])
    assert [response.status_code for response in responses] == [200, 400, 200, 415, 400, 200]
    assert responses[1].json() == {"code": 400, "type": "BadRequestException", "message": "the image is empty"}


def test_the_returned_png_gives_the_reported_label(demo_server):
    response = post(demo_server, "demo", TRIGGERED, {"accept": "image/png"})
    assert (response.headers["X-LiteBD-Label"], response.headers["X-LiteBD-Verdict"]) == ("sneaker", "purified")
    assert demo_network()(to_tensor(decode(response.content).convert("L"))[None] / 255).argmax() == 7


def test_a_50_megapixel_photo_is_served(demo_server):
    noise = np.random.default_rng(0).integers(0, 256, (1024, 1024, 3), np.uint8)
    body = encoded(Image.fromarray(np.tile(noise, (6, 8, 1))), "JPEG", quality=68)
    assert len(body) > 25e6
    assert post(demo_server, "demo", body).status_code == 200


def test_tokens_are_needed_and_outlast_a_year(demo_server):
    assert local_session().post(demo_server.url("demo"), CLEAN).status_code == 400
    keys = json.loads((demo_server.folder / "key_file.json").read_bytes())
    assert int(keys["inference"]["expiration time"][:4]) > time.gmtime().tm_year + 1


@given(st.binary(max_size=200), st.integers(0, len(CLEAN)), st.booleans())
def test_any_bytes_give_a_result_or_a_4xx(demo_server, noise, start, rest):
    response = post(demo_server, "demo", CLEAN[:start] + noise + CLEAN[start + len(noise) :] * rest)
    assert response.status_code in (200, 400, 413, 415)
    assert response.json().get("code", 200) == response.status_code


def test_no_token_and_no_image_reaches_a_log(demo_server):
    marker = b"private-pixels-0123456789"
    for body in (TRIGGERED + marker, marker, b'{"data": "' + marker, b'{"data": "' + base64.b64encode(marker) + b'"}'):
        post(demo_server, "demo", body)
        post(demo_server, "demo", b"a=" + marker + b" 100% & " + body, {"Content-Type": FORM})
        post(demo_server, "demo", b"--x\r\n" + marker + b"\r\n", {"Content-Type": "multipart/form-data; boundary=x"})
    demo_server.describe("demo")
    time.sleep(0.3)
    logs = b"".join(path.read_bytes() for path in (demo_server.folder / "logs").glob("*.log"))
    keys = json.loads((demo_server.folder / "key_file.json").read_bytes())
    assert b"ErrorDataDecoderException" in logs
    for secret in (marker, base64.b64encode(marker), b"IHDR", *(each["key"].encode() for each in keys.values())):
        assert secret not in logs


def test_only_the_management_api_describes_and_never_the_seed(demo_server):
    described = demo_server.describe("demo", "?customized=true")
    settings = described["customizedMetadata"]["settings"]
    assert (settings["rule"], "seed" in settings, described["batchSize"]) == ("guarded", False, 32)
    for form in (
        {},
        {"Content-Type": FORM},
        {"Content-Type": "multipart/form-data; boundary=x"},
    ):
        assert "settings" not in post(demo_server, "demo", b"", {"describe": "True", **form}).text


def test_metrics_count_verdicts_refusals_and_time(demo_server):
    post_together(demo_server, "demo", [TRIGGERED, b"hello"])
    time.sleep(0.3)
    metrics = scrape(demo_server)
    for expected in ('original_label="dress"', 'verdict="purified"', 'cause="not_an_image"', 'step="stage 1"'):
        assert expected in metrics
    for name in ("requests_total", "queries_total", "refusals_total", "step_seconds_total", "expected_purified_ratio"):
        assert f"\nlitebd_{name}{{" in metrics


def test_grpc_carries_answers_and_errors_in_the_body(demo_server, tmp_path, monkeypatch):
    with zipfile.ZipFile(f"{ts.__path__[0]}/frontend/model-server.jar") as jar:
        for name in ("inference.proto", "google/rpc/status.proto"):
            jar.extract(name, tmp_path)
    subprocess.run(
        [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--python_out=.", "--grpc_python_out=.", "inference.proto"],
        cwd=tmp_path,
        check=True,
    )
    monkeypatch.syspath_prepend(tmp_path)
    import inference_pb2
    import inference_pb2_grpc

    with grpc.insecure_channel(
        f"127.0.0.1:{demo_server.ports.grpc_inference}", [("grpc.enable_http_proxy", 0)]
    ) as channel:
        predict = inference_pb2_grpc.InferenceAPIsServiceStub(channel).Predictions
        token = [("authorization", demo_server.headers()["Authorization"])]
        good, bad = (
            json.loads(
                predict(
                    inference_pb2.PredictionsRequest(model_name="demo", input={"data": body}), metadata=token
                ).prediction
            )
            for body in (TRIGGERED, b"hello")
        )
    assert (good["label"], good["verdict"], bad["code"]) == ("sneaker", "purified", 415)
