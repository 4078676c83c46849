"""`litebd.load`."""

import io
import json
import multiprocessing
import pickle
import shutil
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import litebd
from litebd.images import encode_png
from tests.archive.released import stored_archive
from tests.defense.released import cases
from tests.support import CLEAN, SAMPLES, TRIGGERED, build_demo, encoded, post_together, scenes, true_label


@pytest.fixture(scope="module")
def model(demo_archive):
    return litebd.load(demo_archive)


def test_it_agrees_with_a_real_server(model, demo_server):
    images = [*map(encode_png, cases()["scores"][1]), *map(encode_png, scenes(178, 3, (40, 31))), b"junk", CLEAN[:99]]
    responses, results = post_together(demo_server, "demo", images), model.predict(images)
    assert {result.verdict for result in results} == {"unchanged", "purified", None}
    for response, result in zip(responses, results, strict=True):
        served, ours = response.json(), dict(result)
        assert ours.pop("probabilities", {}) == pytest.approx(served.pop("probabilities", {}), abs=1e-3)
        assert ours | {"evidence": 0, "error": 0} == served | {"evidence": 0, "error": 0}


def test_a_path_bytes_and_a_pil_image_give_one_answer(model, tmp_path):
    (exif := Image.Exif())[274] = 3
    data = encoded(Image.open(io.BytesIO(TRIGGERED)).rotate(180).convert("LA"), exif=exif)
    (path := tmp_path / "turned").write_bytes(data)
    with Image.open(path) as opened:
        first, *others = (model.predict([image])[0] for image in (path, str(path), bytearray(data), opened))
    assert others == [first] * 3
    assert (first.label, first.verdict, first.defense.original_label) == ("sneaker", "purified", "dress")
    assert json.loads(json.dumps(first)) == pickle.loads(pickle.dumps(first)) == first
    assert (first.evidence > 0, first.code, hasattr(first, "lable")) == (True, None, False)


def test_a_bad_image_gets_no_answer_and_a_wrong_call_says_so(model):
    results = model.predict(iter(["absent.png", b"", Image.new("L", (0, 0)), CLEAN]))
    assert [(result.code, result.label) for result in results] == [(400, None)] * 3 + [(None, "sneaker")]
    for images, message in (("a.png", "takes a list"), ([np.zeros((28, 28))], "fromarray")):
        with pytest.raises(litebd.LiteBDError, match=message):
            model.predict(images)


def test_it_acts_as_the_archive_says(tmp_path):
    rejected, monitored = (litebd.load(build_demo(tmp_path, action=action)) for action in ("reject", "monitor"))
    assert [(r.code, r.label) for m in (rejected, monitored) for r in m.predict([TRIGGERED])] == [
        (422, None),
        (None, "dress"),
    ]


def test_a_program_needs_trust(tmp_path, monkeypatch):
    monkeypatch.setenv("LITEBD_CACHE", str(tmp_path))
    with pytest.raises(litebd.LiteBDError, match="trust_model_code"):
        litebd.load(archive := stored_archive("torchscript", tmp_path))
    assert pickle.loads(pickle.dumps(litebd.load(archive, trust_model_code=True))).labels[0] == "apple"


def test_threads_share_it_and_another_process_needs_no_file(demo_archive, tmp_path):
    model, batches = litebd.load(shutil.copy(demo_archive, tmp_path)), [[path] for path in SAMPLES]
    (tmp_path / "demo.mar").unlink()
    for pool in (ThreadPoolExecutor(4), ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))):
        with pool:
            assert [result.label for (result,) in pool.map(model.predict, batches)] == [*map(true_label, SAMPLES)]
