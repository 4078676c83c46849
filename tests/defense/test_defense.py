"""What holds for each value of `rule`. `test_contract.py` covers every policy of the guarded one."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from litebd import Defense
from litebd.defense.draws import keyed_draws
from litebd.errors import DefenseError, LiteBDError
from tests.support import demo_network, linear_classifier, sample_pixels, scenes

RULES = ["guarded", "paper", "none"]


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("channels", "size", "classes"), [(1, (28, 28), 2), (3, (31, 45), 10), (3, (70, 64), 2000)])
def test_answers_are_the_classifiers_own_on_the_returned_image(rule, channels, size, classes):
    classifier, pixels = linear_classifier(channels, size, classes), scenes(6, channels, size)
    asked = []
    answers = Defense(lambda x: asked.append(len(x)) or classifier(x), rule=rule, seed=0, bands=8)(pixels)
    torch.testing.assert_close(answers.probabilities, classifier(answers.pixels).softmax(1))
    assert answers.labels.equal(classifier(answers.pixels).argmax(1))
    assert answers.original_labels.equal(classifier(pixels).argmax(1))
    assert answers.pixels[~answers.purified].equal(pixels[~answers.purified])
    assert answers.probabilities[~answers.purified].equal(classifier(pixels).softmax(1)[~answers.purified])
    assert answers.queries.sum() == sum(asked)


@pytest.mark.parametrize("rule", ["guarded", "paper"])
@pytest.mark.parametrize("upscaler", ["realesrgan", "swinir"])
def test_the_papers_upscalers_work_under_either_rule(rule, upscaler, upscaler_files):
    network = demo_network()
    answers = Defense(network, rule=rule, upscaler=upscaler_files[upscaler], seed=0, bands=4)(sample_pixels())
    assert answers.labels.equal(network(answers.pixels).argmax(1))
    assert answers.queries.min() > 1


@pytest.mark.parametrize("rule", RULES)
def test_batch_mates_do_not_matter(rule):
    defense, pixels = Defense(demo_network(), rule=rule, seed=0, bands=8), sample_pixels()
    together, alone = defense(pixels), [defense(image[None]) for image in pixels]
    for field in ("labels", "stage", "queries"):
        assert getattr(together, field).equal(torch.cat([getattr(each, field) for each in alone]))
    torch.testing.assert_close(together.pixels, torch.cat([each.pixels for each in alone]), atol=2.01 / 255, rtol=0)


@given(st.lists(st.integers(0, 7), min_size=1))
def test_draws_depend_on_the_seed_and_the_image_alone(order):
    levels = (scenes(8) * 255).byte()
    draws = keyed_draws(levels, "a")
    assert keyed_draws(levels[order], "a").equal(draws[order])
    assert not (keyed_draws(levels, "b") == draws).any()
    assert len(draws.unique()) == 8


def test_the_default_seed_is_secret():
    first, second = (Defense(linear_classifier()).options for _ in range(2))
    assert first.seed != second.seed
    assert first.seed not in repr(first)


@settings(max_examples=20)
@given(
    st.sampled_from(RULES),
    st.sampled_from([1, 3]),
    st.integers(28, 50),
    st.integers(28, 50),
    st.sampled_from([0, 1, 50]),
)
def test_outputs_are_finite_and_in_range(rule, channels, height, width, contrast):
    pixels = ((scenes(3, channels, (height, width)) - 0.5) * contrast).clamp(0, 1)
    answers = Defense(linear_classifier(channels, (height, width)), rule=rule, seed=0, bands=4, enhance="bilateral")(
        pixels
    )
    assert answers.pixels.shape == pixels.shape
    assert 0 <= answers.pixels.min() <= answers.pixels.max() <= 1
    assert answers.evidence.isfinite().all()
    torch.testing.assert_close(answers.probabilities.sum(1), torch.ones(3))


@pytest.mark.parametrize("convert", [lambda s: s.softmax(1), lambda s: s.log_softmax(1), lambda s: s.double().numpy()])
def test_logits_and_probabilities_give_the_same_answers(convert):
    network, pixels = demo_network(), sample_pixels()
    expected, answers = (Defense(f, seed=0)(pixels) for f in (network, lambda x: convert(network(x))))
    assert answers.labels.equal(expected.labels)
    torch.testing.assert_close(answers.probabilities, expected.probabilities)


def test_a_classifier_may_change_its_input():
    classifier, pixels = linear_classifier(), scenes(4)
    assert Defense(lambda x: classifier(x.mul_(1.0)) + x.zero_().sum(), seed=0)(pixels).pixels.equal(
        Defense(classifier, seed=0)(scenes(4)).pixels
    )


@pytest.mark.parametrize(
    ("side", "images", "expected"), [(32, 64, [64]), (32, 66, [33, 33]), (224, 13, [5, 4, 4]), (2100, 2, [1, 1])]
)
def test_queries_come_in_bounded_even_chunks(side, images, expected):
    sizes = []
    Defense(lambda x: sizes.append(len(x)) or x[:, 0, 0, :2] - 1, rule="none")(torch.zeros(images, 1, side, side))
    assert sizes == expected


def test_probes_come_in_bounded_chunks_too():
    classifier, sizes = linear_classifier(), []
    Defense(lambda x: sizes.append(len(x)) or classifier(x), rule="paper", seed=0, bands=8)(scenes(320))
    assert max(sizes) == 64


def test_the_first_query_and_the_screens_share_a_pass_and_its_time():
    passes, pixels = [], scenes(1)
    answers = Defense(lambda x: passes.append(x) or torch.eye(2)[[0] * len(x)], detector="none", seed=0)(pixels)
    assert [len(each) for each in passes] == [4]
    assert passes[0][0].equal(pixels[0])
    assert answers.seconds["probe queries"] == pytest.approx(3 * answers.seconds["first query"])


@pytest.mark.parametrize("rule", ["guarded", "paper"])
@pytest.mark.parametrize("outputs", ["auto", "labels"])
def test_nan_in_any_query_fails_closed(rule, outputs):
    classifier, calls = linear_classifier(), []

    def failing_later(pixels):
        calls.append(1)
        return classifier(pixels) * (torch.nan if len(calls) == 2 else 1)

    with pytest.raises(DefenseError, match="NaN"):
        Defense(failing_later, rule=rule, outputs=outputs, seed=0)(scenes(2))


@pytest.mark.parametrize(
    ("pixels", "message"),
    [
        (scenes(1) * 255, "0-1"),
        (scenes(1) * torch.nan, "0-1"),
        (scenes(1)[0], "shape"),
        (scenes(1, 2), "shape"),
        (scenes(1, size=(20, 40)), "28"),
    ],
)
def test_bad_pixels_are_named(pixels, message):
    with pytest.raises(LiteBDError, match=message):
        Defense(linear_classifier())(pixels)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scael": 0.5}, "did you mean 'scale'"),
        ({"scale": (0.6, 0.5)}, "smaller scale first"),
        ({"rule": "x"}, "guarded"),
        ({"bands": 0}, "bands"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(LiteBDError, match=message):
        Defense(linear_classifier(), **options)


def test_logits_declared_as_probabilities_fail_closed():
    with pytest.raises(DefenseError, match="negative"):
        Defense(demo_network(), outputs="probabilities")(sample_pixels())


def test_a_classifier_in_training_mode_is_refused():
    with pytest.raises(LiteBDError, match="eval"):
        Defense(demo_network().train())


class NoStrays(TorchDispatchMode):
    """With `meta` as the default device, a tensor made without naming its device shows up here."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        assert not getattr(result, "is_meta", False), function
        return result


@pytest.mark.parametrize("options", [{}, {"outputs": "labels"}, {"rule": "paper", "bands": 6, "enhance": "bilateral"}])
def test_no_tensor_strays_from_the_pixels_device(options):
    pixels = padded_colour(sample_pixels())  # a size that no cache has seen
    network = demo_network()
    defense = Defense(lambda x: network(x[:, :1, :28, :28]), seed=0, **options)
    with torch.device("meta"), NoStrays():
        assert defense(pixels).purified.any()


def padded_colour(pixels):
    return torch.nn.functional.pad(pixels, (0, 1, 0, 2), mode="replicate").expand(-1, 3, -1, -1)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("rule", RULES)
def test_a_gpu_gives_the_cpus_answers(rule):
    pixels = sample_pixels()
    expected = Defense(demo_network(), rule=rule, seed=0)(pixels)
    answers = Defense(demo_network().cuda(), device="cuda", rule=rule, seed=0)(pixels)
    assert answers.pixels.is_cuda
    assert answers.labels.cpu().equal(expected.labels)
