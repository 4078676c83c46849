"""KServe's two protocols, against the demo in a real TorchServe."""

import base64
import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tritonclient import http
from tritonclient.utils import InferenceServerException

from handlers.envelopes import KServeV2
from litebd.serving.responses import Response
from litebd.serving.server import local_session
from tests.support import CLEAN, SAMPLES, TRIGGERED, post, true_label


def v1(server, images):
    address = f"http://127.0.0.1:{server.ports.inference}/v1/models/demo:predict"
    instances = [{"data": base64.b64encode(image).decode()} for image in images]
    return local_session().post(address, json={"instances": instances}, headers=server.headers(), timeout=60)


def v2(server, tensor, **options):
    with http.InferenceServerClient(f"127.0.0.1:{server.ports.inference}") as client:
        return client.infer("demo", [tensor], headers=server.headers(), **options)


def files(images, binary=True):
    elements = np.array([image if binary else base64.b64encode(image) for image in images], object)
    return http.InferInput("image", [len(images)], "BYTES").set_data_from_numpy(elements, binary)


def test_v1_requests_share_a_batch_with_each_other_and_with_plain_ones(demo_server):
    chosen = [SAMPLES[start:] for start in range(len(SAMPLES))]
    with ThreadPoolExecutor(8) as pool:
        sent = [pool.submit(v1, demo_server, [path.read_bytes() for path in paths]) for paths in chosen]
        broken, plain = pool.submit(v1, demo_server, [CLEAN, b"hello"]), pool.submit(post, demo_server, "demo", CLEAN)
    for paths, future in zip(chosen, sent, strict=True):
        assert [answer["label"] for answer in future.result().json()["predictions"]] == list(map(true_label, paths))
    assert (broken.result().status_code, plain.result().json()["label"]) == (415, "sneaker")
    assert broken.result().json()["error"].startswith("image 1: not an image")
    assert [v1(demo_server, [CLEAN] * count).status_code for count in (0, 64, 65)] == [400, 200, 400]


@pytest.mark.parametrize("binary", [True, False])
def test_tritons_client_gets_v2_outputs(demo_server, binary):
    result = v2(demo_server, files([CLEAN, TRIGGERED], binary), request_id="order-7")
    assert result.as_numpy("class_index").tolist() == [7, 7]
    assert result.as_numpy("verdict").tolist() == ["unchanged", "purified"]
    assert next(iter(json.loads(result.as_numpy("probabilities")[1]))) == "sneaker"
    assert [result.get_response()[key] for key in ("id", "model_name", "model_version")] == ["order-7", "demo", "1.0"]


def test_v2_gives_the_outputs_asked_for_and_names_mistakes(demo_server):
    result = v2(demo_server, files([CLEAN]), outputs=[http.InferRequestedOutput("label")])
    assert result.get_response()["outputs"] == [
        {"name": "label", "shape": [1], "datatype": "BYTES", "data": ["sneaker"]}
    ]
    with pytest.raises(InferenceServerException, match="the outputs are label"):
        v2(demo_server, files([CLEAN]), outputs=[http.InferRequestedOutput("logits")])
    with pytest.raises(InferenceServerException, match="BYTES tensor"):
        v2(demo_server, http.InferInput("image", [4], "FP32").set_data_from_numpy(np.zeros(4, np.float32)))


def test_a_stock_answer_is_one_v2_output():
    (output,) = KServeV2({}, []).reply([Response(200, {"label": 0.9}, has_fields=False)]).body["outputs"]
    assert (output["name"], output["data"]) == ("probabilities", ['{"label": 0.9}'])


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_a_compressed_request_is_answered(demo_server, algorithm):
    result = v2(demo_server, files([CLEAN, TRIGGERED]), request_compression_algorithm=algorithm)
    assert result.as_numpy("verdict").tolist() == ["unchanged", "purified"]
    assert post(demo_server, "demo", gzip.compress(CLEAN), {"Content-Encoding": "gzip"}).json()["label"] == "sneaker"


def test_a_tensors_data_may_be_nested(demo_server):
    texts = [base64.b64encode(image).decode() for image in (CLEAN, TRIGGERED)]
    body = {"inputs": [{"name": "image", "shape": [1, 2], "datatype": "BYTES", "data": [texts]}]}
    assert post(demo_server, "demo", json=body).json()["outputs"][0]["data"] == ["sneaker", "sneaker"]


@pytest.mark.parametrize("padding", [0, 1, 2])
def test_a_body_that_cannot_be_read_gets_its_true_cause_as_error(demo_server, padding):
    body = json.dumps({"instances": [{"b64": base64.b64encode(CLEAN + bytes(padding)).decode()}]})
    as_by_curl = post(demo_server, "demo", body, {"Content-Type": "application/x-www-form-urlencoded"})
    assert (as_by_curl.status_code, "Content-Type: application/json" in as_by_curl.json()["error"]) == (400, True)
    assert "not valid JSON" in post(demo_server, "demo", body[:-1]).json()["error"]
