import json

import pytest
import torch
from PIL import Image

from litebd import Defense
from litebd.archive.opening import open_archive
from litebd.archive.settings import Settings
from litebd.serving.audit import AuditLog
from litebd.serving.predictor import Predictor
from litebd.serving.responses import respond
from tests.support import CLEAN, TRIGGERED, demo_network, encoded

WHITE = encoded(Image.new("L", (28, 28), 255))


@pytest.fixture
def predictor(demo_archive):
    return Predictor(open_archive(demo_archive))


@pytest.mark.parametrize("failure", [lambda scores: scores * torch.nan, lambda scores: 1 / 0])
def test_an_image_that_breaks_the_classifier_fails_alone(predictor, failure):
    network = demo_network()
    predictor.defense = Defense(lambda x: failure(network(x)) if (x.mean((1, 2, 3)) == 1).any() else network(x), seed=0)
    first, broken, last = predictor.predict([CLEAN, WHITE, TRIGGERED])
    assert (first.index, broken.status, last.index) == (7, 500, 7)


def test_a_batch_that_runs_out_of_memory_is_retried_in_parts(predictor):
    network = demo_network()

    def cramped(pixels):
        if len(pixels) > 16:
            raise torch.OutOfMemoryError
        return network(pixels)

    predictor.defense = Defense(cramped, seed=0)
    assert [outcome.index for outcome in predictor.predict([CLEAN, TRIGGERED] * 10)] == [7] * 20


def test_actions_and_responses(predictor):
    clean, triggered = predictor.predict([CLEAN, TRIGGERED])

    def answer(outcome, labels=predictor.labels, **settings):
        return respond(outcome, Settings(**settings), labels)

    assert answer(triggered).body["label"] == "sneaker"
    assert (answer(triggered, action="reject").body["code"], answer(clean, action="reject").status) == (422, 200)
    watched = answer(triggered, action="monitor")
    assert (watched.body["label"], watched.verdict) == ("dress", "unchanged")
    assert watched.pixels is triggered.original_pixels
    assert answer(triggered, response="stock").body == answer(triggered).body["probabilities"]
    duplicated = answer(clean, ["same"] * 10).body["probabilities"]
    assert (len(duplicated), duplicated["same"]) == (5, clean.ranking[0][1])


def test_the_audit_log_stays_under_its_cap_and_keeps_the_newest(predictor, tmp_path):
    (prediction,) = predictor.predict([TRIGGERED])
    workers = [AuditLog(tmp_path, 0.01, predictor.labels) for _ in range(2)]
    for number in range(60):
        workers[number % 2].record(prediction, str(number))
        assert sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) <= 10_000
    newest = json.loads((tmp_path / "litebd-current/requests.jsonl").read_text().splitlines()[-1])
    assert newest["request_id"] == "59"
    assert predictor.predict([(tmp_path / "litebd-current" / newest["image"]).read_bytes()])[0].original_index == 3


def test_a_relative_audit_folder_is_fixed_when_it_is_set(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert Settings(audit_dir="audit").audit_dir == str(tmp_path / "audit")


def test_a_full_disk_fails_no_request(predictor, tmp_path, caplog):
    (tmp_path / "litebd-current").mkdir()
    (tmp_path / "litebd-current/requests.jsonl").symlink_to("/dev/full")
    log = AuditLog(tmp_path, 1, predictor.labels)
    for prediction in predictor.predict([TRIGGERED] * 3):
        log.record(prediction, "id")
    assert caplog.text.count("cannot be written") == 1
