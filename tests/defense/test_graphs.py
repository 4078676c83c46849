"""Graphs of the networks' forward passes, checked on any device. A tape of operations stands in for a CUDA graph."""

import copy

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from litebd import Defense, DefenseError
from litebd.archive import fast_path
from litebd.archive.opening import open_archive
from litebd.speedups.graphs import CudaGraphs, Graphed, bucket
from litebd.speedups.precision import tf32
from tests.support import (
    barred,
    colour_classifier,
    coloured,
    demo_network,
    knowing_colours,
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
    tape.outputs = [outputs] if isinstance(outputs, torch.Tensor) else tree_leaves(vars(outputs))
    return outputs, tape.replay


@pytest.fixture(scope="module")
def calibration():
    return Defense(colour_classifier, false_alarms=0.1).calibrate(coloured(60, seed=1)[0])


PIXELS = torch.cat([coloured(4, seed=2)[0], barred(coloured(3, seed=3)[0])])


def assert_same(found, expected):
    for name in ("labels", "stage", "band", "queries", "consensus"):
        assert getattr(found, name).equal(getattr(expected, name)), name
    for name in ("probabilities", "evidence", "pixels"):
        torch.testing.assert_close(getattr(found, name), getattr(expected, name), atol=0.05, rtol=0.05)


@pytest.mark.parametrize("witness", ["fitted", "names"])
def test_every_network_is_captured_and_replayed_on_other_images(witness, calibration, monkeypatch, caplog):
    caplog.set_level("INFO")
    monkeypatch.setattr(fast_path, "_BATCHES", (1, 3))
    heard = {"calibration": copy.deepcopy(calibration)} if witness == "fitted" else {"names": knowing_colours()}
    defense = Defense(colour_classifier, twin=colour_classifier, false_alarms=0.1, seed=0, **heard)
    expected = defense(PIXELS)
    passes = fast_path.use_graphs(defense, taped, 3, (72, 72))
    assert_same(defense(PIXELS), expected)
    assert "going without" not in caplog.text
    assert len([each for each in passes if each.enabled and each.graphs]) == 4


def test_batches_fall_into_a_few_buckets():
    assert {bucket(rows) for rows in range(1, 33)} == {1, 4, 8, 16, 32}
    assert all(bucket(rows) >= rows for rows in range(1, 300))


def refusing(_):
    raise RuntimeError("out of memory")


@pytest.mark.parametrize("capture", [refusing, lambda run: (run() + 1, lambda: None)], ids=["fails", "wrong"])
def test_a_network_that_cannot_be_captured_is_logged_once_and_runs_plainly(capture, caplog):
    caplog.set_level("INFO")
    network, pixels = demo_network().requires_grad_(False), sample_pixels()
    graphed = Graphed("the demo", network, capture)
    assert all(graphed(batch).equal(network(batch)) for batch in (pixels, pixels[:1]))
    assert caplog.text.count("going without a graph of the demo") == 1


def test_nan_in_a_replayed_pass_fails_that_batch_alone():
    network, pixels = demo_network(), sample_pixels()[:3]
    defense = Defense(Graphed("it", lambda x: network(x) / (x.amin((1, 2, 3)) < 1)[:, None], taped), seed="demo")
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
    passes = fast_path.use_graphs(defense, taped if faithful else stale, 1, (28, 28))
    assert any(each.enabled for each in passes) == faithful
    assert ("CUDA graphs run the classifier" if faithful else "CUDA graphs run nothing") in caplog.text
    assert defense(sample_pixels()).labels.tolist() == [7, 1, 8, 7, 9, 8]


def test_the_choice_of_tf32_is_undone_afterwards():
    def switches():
        return torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32

    before = switches()
    for allowed in (True, False):
        with tf32(torch.device("cuda"), allowed):
            assert switches() == (allowed, allowed)
        assert switches() == before


@needs_gpu
def test_cuda_graphs_give_the_plain_answers(calibration):
    colours = torch.tensor([[0.7, 0.3, 0.3], [0.3, 0.7, 0.3], [0.3, 0.3, 0.7], [0.7, 0.7, 0.2]], device="cuda")

    def classifier(pixels):
        return -25 * (pixels[..., 8:24, :].mean((2, 3))[:, None] - colours).norm(dim=2)

    calibration = copy.deepcopy(calibration)
    defense = Defense(classifier, device="cuda", calibration=calibration, false_alarms=0.1, seed=0)
    expected = defense(PIXELS)
    passes = fast_path.use_graphs(defense, CudaGraphs(torch.device("cuda", 0)), 3, (72, 72))
    assert_same(defense(PIXELS), expected)
    assert all(each.enabled for each in passes)


@needs_gpu
def test_a_network_that_reads_values_back_is_refused_before_a_cuda_capture():
    pixels = sample_pixels().cuda()
    graphed = Graphed("it", lambda x: x * float(x.amax()), CudaGraphs(pixels.device))
    assert (graphed(pixels).equal(pixels * pixels.amax()), graphed.enabled) == (True, False)
    assert torch.rand(2, device="cuda").isfinite().all()


@needs_gpu
def test_an_archive_on_a_gpu_takes_the_fast_path(demo_archive):
    contents = open_archive(demo_archive, "cuda")
    assert contents.defense(sample_pixels()).labels.tolist() == [7, 1, 8, 7, 9, 8]
    assert all(each.enabled for each in contents.graphs)
