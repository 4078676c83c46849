import time
from dataclasses import replace
from threading import Event, current_thread, main_thread

import pytest
import torch
from PIL import Image

from litebd import Defense
from litebd.archive.opening import open_archive
from litebd.archive.settings import Settings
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


def test_groups_are_bounded_by_pixels_and_taken_only_when_due(demo_archive):
    contents, sizes, taken = open_archive(demo_archive), [], []
    contents.preprocessing = contents.preprocessing.model_copy(update={"size": (1024, 1024)})
    defense = Defense(lambda x: torch.randn(len(x), 10), rule="none")
    contents.defense = lambda levels: sizes.append(tuple(levels.shape)) or defense(levels)
    outcomes = Predictor(contents).stream(taken.append(number) or CLEAN for number in range(5))
    assert (next(outcomes).queries, taken) == (1, [0, 1])
    assert len(list(outcomes)) == 4
    assert sizes == [(2, 1, 1024, 1024), (2, 1, 1024, 1024), (1, 1, 1024, 1024)]


def test_a_slow_classifier_gets_smaller_groups(demo_archive):
    contents, sizes = open_archive(demo_archive), []

    def slow(pixels):
        sizes.append(len(pixels))
        time.sleep(0.05 * len(pixels))
        return torch.randn(len(pixels), 10)

    contents.defense = Defense(slow, rule="none")
    predictor = Predictor(contents, group_seconds=0.1)
    predictor.predict([CLEAN])
    assert len(predictor.predict([CLEAN] * 6)) == 6
    assert max(sizes) <= 2


def test_only_small_images_are_decoded_side_by_side(demo_archive, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    contents, alone = open_archive(demo_archive), []
    small, huge = (encoded(Image.new("1", (side, side)), "BMP") for side in (500, 3000))
    pixels = contents.pixels(CLEAN)
    contents.pixels = lambda body: alone.append((body == huge, current_thread() is main_thread())) or pixels
    Predictor(contents).predict([small, huge, small, huge])
    assert sorted(alone) == [(False, False)] * 2 + [(True, True)] * 2


def test_large_files_are_decoded_while_earlier_ones_are_answered(demo_archive, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    contents, asked = open_archive(demo_archive), Event()
    early, late = (encoded(Image.new("L", (side, side)), "BMP") for side in (1100, 1200))
    images, defense = {early: contents.pixels(CLEAN), late: contents.pixels(TRIGGERED)}, contents.defense
    contents.pixels = lambda body: images[body] if body == early or asked.wait(5) else pytest.fail("no overlap")
    contents.defense = lambda levels: asked.set() or defense(levels)
    predictor = Predictor(contents)
    predictor.overlaps = True
    assert [outcome.stage > 0 for outcome in predictor.predict([early, early, late, late])] == [
        False,
        False,
        True,
        True,
    ]


def test_an_answer_that_no_one_image_gives_is_marked_as_the_consensus(predictor):
    defense = predictor.defense
    predictor.defense = lambda levels: replace(defense(levels), consensus=torch.tensor([False, True]))
    outcomes = predictor.predict([TRIGGERED, TRIGGERED])
    bodies = [respond(outcome, Settings(response="detailed"), predictor.labels).body for outcome in outcomes]
    assert [body["defense"]["answered_by"] for body in bodies] == ["classifier", "consensus"]


def test_under_monitor_the_details_describe_the_answer_that_was_sent(predictor):
    (caught,) = predictor.predict([TRIGGERED])
    body = respond(
        replace(caught, consensus=True), Settings(action="monitor", response="detailed"), predictor.labels
    ).body
    assert (caught.stage > 0, body["verdict"]) == (True, "unchanged")
    assert [body["defense"][key] for key in ("stage", "band", "answered_by")] == [None, None, "classifier"]
