"""What a GPU needs of the rule, checked on any device. A tape of operations stands in for a CUDA graph."""

from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from litebd import Defense, DefenseError
from litebd.archive import fast_path
from litebd.archive.opening import open_archive
from litebd.defense import rounds
from litebd.defense.replays import Replays, bucket
from litebd.defense.rows import tensors_of
from litebd.evaluation.triggers import badge
from litebd.speedups.graphs import CudaGraphs, Rehearsal
from litebd.speedups.precision import tf32
from tests.defense.released import cases
from tests.support import (
    barred,
    colour_classifier,
    coloured,
    demo_network,
    enlarged_samples,
    knowing_colours,
    large_demo,
    sample_pixels,
)

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class Tape(TorchDispatchMode):
    """Like a graph, it repeats the operations on the same tensors, and none of the Python between them."""

    def __init__(self):
        super().__init__()
        self.steps = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.steps.append((function, args, kwargs or {}, result))
        return result

    def replay(self):
        fresh = {}
        for function, args, kwargs, result in self.steps:
            args, kwargs = tree_map_only(torch.Tensor, lambda each: fresh.get(id(each), each), (args, kwargs))
            fresh.update(zip(map(id, tree_leaves(result)), tree_leaves(function(*args, **kwargs)), strict=True))
        for output in self.outputs:
            output.data = fresh.get(id(output), output)


def taped(function):
    function()
    with Tape() as tape:
        outputs = function()
    tape.outputs = tensors_of(outputs)
    return outputs, tape.replay


@pytest.fixture(scope="module")
def witnessed():
    defense = Defense(colour_classifier, twin=colour_classifier, seed=0)
    defense.calibrate(coloured(140, seed=1)[0])
    pixels = coloured(12, seed=2)[0]
    return defense, torch.cat([pixels[:7], barred(pixels[7:])])


def steady(pixels):
    """Every probe weakens its lead and none overturns it, which leads to the scan."""
    detail = pixels.diff(dim=-1).abs().mean((1, 2, 3))[:, None]
    return torch.cat([2 + 60 * detail, 0 * detail, 0 * detail - 1], 1)


@pytest.fixture(params=["witness", "no witness", "multi-label", "large", "names", "scan"])
def subject(request):
    if request.param == "witness":
        defense, pixels = request.getfixturevalue("witnessed")
        defense.replays = None
        return defense, pixels
    if request.param == "scan":
        noise = torch.rand(6, 1, 28, 28, generator=torch.Generator().manual_seed(0))
        return Defense(steady, seed=0), noise.round()
    if request.param == "names":
        return Defense(colour_classifier, names=knowing_colours(), seed=0), barred(coloured(4)[0])
    if request.param == "large":
        torch.manual_seed(0)
        return Defense(large_demo(push=30), seed=0), badge(enlarged_samples()[0][:4]).clamp(0, 1)
    classifier, pixels, _ = cases()["scores"]
    outputs = "multi-logits" if request.param == "multi-label" else "logits"
    return Defense(classifier, outputs=outputs, seed=0), pixels[:12]


def assert_same(found, expected):
    for name in ("labels", "stage", "band", "queries", "consensus"):
        assert getattr(found, name).equal(getattr(expected, name)), name
    for name in ("probabilities", "evidence", "pixels"):
        torch.testing.assert_close(getattr(found, name), getattr(expected, name), atol=0.05, rtol=0.05)


def test_every_round_can_be_captured_and_replayed_on_other_images(subject, request, caplog):
    defense, pixels = subject
    caplog.set_level("INFO")
    expected = defense(pixels)
    defense.replays = Replays(taped)
    defense(pixels.flip(0))
    captured = dict(defense.replays.graphs)
    assert_same(defense(pixels), expected)
    assert "going without" not in caplog.text
    assert defense.replays.graphs.keys() == captured.keys()
    special = {"witness": "screen", "names": "screen", "scan": "scan"}.get(
        request.node.callspec.params["subject"], "confirm"
    )
    assert {"ask", "probe", special} <= {key[0] for key in captured}


def test_a_batch_reads_back_once_a_round_and_uploads_no_constant(witnessed):
    defense, pixels = witnessed
    defense.replays, levels = None, (pixels * 255).round().byte()
    defense(levels)
    with Rehearsal() as plain:
        answers = defense(levels)
    assert set(answers.queries.tolist()) >= {1, 6}
    assert len(plain.reads) == 4  # after asking, screening and probing, and the last check for NaN
    assert len(plain.uploads) <= 1  # the draws

    defense.replays = Replays(taped)
    defense(levels)
    graphs = defense.replays.graphs
    graphs |= {key: replace(graph, replay=lambda: None) for key, graph in graphs.items()}
    with Rehearsal() as between:
        defense(levels)
    assert between.operations < plain.operations / 4


def test_probing_a_few_images_at_a_time_gives_the_same_answers(subject, monkeypatch):
    defense, pixels = subject
    expected = defense(pixels)
    monkeypatch.setattr(rounds, "chunk_size", lambda _: 2)
    assert_same(defense(pixels), expected)


def test_batches_fall_into_a_few_buckets():
    assert {bucket(rows) for rows in range(1, 33)} == {1, 4, 8, 16, 32}
    assert all(bucket(rows) >= rows for rows in range(1, 300))


def refusing(_):
    raise RuntimeError("out of memory")


@pytest.mark.parametrize("flaw", ["a classifier that reads values", "a capture that fails", "a graph that is wrong"])
def test_a_round_that_cannot_be_captured_is_logged_and_still_defended(flaw, caplog):
    caplog.set_level("INFO")
    network = demo_network()
    classifier = (lambda x: network(x) if x.sum() > 0 else None) if "reads" in flaw else network
    capture = taped if "reads" in flaw else refusing if "fails" in flaw else lambda run: (taped(run)[0], lambda: None)
    defense = Defense(classifier, seed="demo")
    defense.replays = Replays(capture)
    assert defense(sample_pixels()).labels.tolist() == [7, 1, 8, 7, 9, 8]
    assert "going without a graph of the ask round for 8 images" in caplog.text


def test_nan_in_a_replayed_round_fails_that_batch_alone():
    network, pixels = demo_network(), sample_pixels()[:3]
    defense = Defense(lambda x: network(x) / (x.amin((1, 2, 3)) < 1)[:, None], seed="demo")
    defense.replays = Replays(taped)
    expected = defense(pixels).labels
    with pytest.raises(DefenseError):
        defense(torch.ones(4, 1, 28, 28))
    assert defense(pixels).labels.equal(expected)


@pytest.mark.parametrize("faithful", [True, False])
def test_graphs_are_kept_at_start_up_only_if_they_agree_on_new_images(faithful, monkeypatch, caplog):
    def stale(function):
        """Right for the images that it was captured on, and never again."""
        outputs, replay = taped(function)
        replays = iter([replay])
        return outputs, lambda: next(replays, lambda: None)()

    caplog.set_level("INFO")
    monkeypatch.setattr(fast_path, "_BATCHES", (1, 3))
    defense = Defense(demo_network(), seed="demo")
    fast_path.try_replays(defense, taped if faithful else stale, 1, (28, 28))
    assert (defense.replays is not None) == faithful
    assert ("the rounds run as CUDA graphs" if faithful else "the rounds run plainly") in caplog.text


def test_the_choice_of_tf32_is_undone_afterwards():
    def switches():
        return torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32

    before = switches()
    for allowed in (True, False):
        with tf32(torch.device("cuda"), allowed):
            assert switches() == (allowed, allowed)
        assert switches() == before


@needs_gpu
def test_cuda_graphs_give_the_plain_answers(witnessed):
    calibrated, pixels = witnessed
    colours = torch.tensor([[0.7, 0.3, 0.3], [0.3, 0.7, 0.3], [0.3, 0.3, 0.7], [0.7, 0.7, 0.2]], device="cuda")

    def classifier(pixels):
        return -25 * (pixels[..., 8:24, :].mean((2, 3))[:, None] - colours).norm(dim=2)

    defense = Defense(classifier, device="cuda", calibration=calibrated.calibration, seed=0)
    expected = defense(pixels)
    defense.replays = Replays(CudaGraphs(torch.device("cuda", 0)))
    defense(pixels.flip(0))
    assert_same(defense(pixels), expected)
    assert all(defense.replays.graphs.values())


@needs_gpu
def test_an_archive_on_a_gpu_takes_the_fast_path(demo_archive):
    defense = open_archive(demo_archive, "cuda").defense
    assert defense(sample_pixels()).labels.tolist() == [7, 1, 8, 7, 9, 8]
    assert all(defense.replays.graphs.values())
