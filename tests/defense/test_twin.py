import pytest
import torch
from torch import nn

from litebd import Defense
from litebd.defense.policies.released import released_policy
from litebd.speedups.precision import scores_agree
from litebd.suspect import classifier as loading
from litebd.suspect.preprocessing import Preprocessing
from tests.support import demo_network, sample_pixels


def test_the_twin_hears_the_probes_and_gives_no_answer():
    network, pixels, exact, rough = demo_network(), sample_pixels(), [], []
    answers = Defense(
        lambda x: exact.append(len(x)) or network(x),
        twin=lambda x: rough.append(len(x)) or network(x) * 1.02,
        seed="demo",
    )(pixels)
    assert answers.labels.tolist() == [7, 1, 8, 7, 9, 8]
    assert exact == [6, 4]
    assert sum(rough) == answers.queries.sum() - 6
    torch.testing.assert_close(answers.probabilities, network(answers.pixels).softmax(1))


def test_an_answer_that_only_the_twin_gives_is_not_called_the_classifiers_own():
    network, pixels = demo_network(), sample_pixels()[2:3]
    answers = Defense(lambda x: network(pixels).expand(len(x), -1), twin=network, seed="demo")(pixels)
    assert (answers.labels.item(), answers.consensus.item()) == (8, True)


@pytest.mark.parametrize(("rule", "version"), [("guarded", 1), ("guarded", 2), ("paper", 3)])
def test_other_rules_stay_in_full_precision(rule, version):
    defense = Defense(demo_network(), twin=lambda _: pytest.fail("the twin was asked"), rule=rule, bands=4)
    defense.policy, defense.upscaler.twin = released_policy(version, large=False, repairer=False), None
    assert defense(sample_pixels()).purified.any()


def test_rounded_logits_and_softmaxes_agree_but_sigmoids_and_other_scores_do_not():
    logits = 4 * torch.randn(4, 10, generator=torch.Generator().manual_seed(0))
    found = [scores_agree(each.bfloat16(), each) for each in (logits, logits.softmax(1), logits.sigmoid())]
    assert found == [True, True, False]
    assert not scores_agree(logits.roll(1, 1), logits)
    assert not scores_agree(logits * torch.nan, logits)


class Touchy(nn.Linear):
    def forward(self, pixels):
        return super().forward(pixels.flatten(1) + 1000 - 1000) * 10


@pytest.mark.parametrize(("network", "kept"), [(demo_network(), True), (Touchy(28 * 28, 10), False)])
def test_a_twin_is_kept_only_if_it_agrees(network, kept, monkeypatch, caplog):
    monkeypatch.setattr(loading, "has_bfloat16", lambda _: True)
    monkeypatch.setattr(
        "litebd.speedups.rewriting.pack", lambda _: None
    )  # oneDNN packs bfloat16 only where it is quick
    caplog.set_level("INFO")
    inputs, cpu = Preprocessing(size=(28, 28), channels=1, mean=(0,), std=(1,)), torch.device("cpu")
    assert (loading._twin(loading.Classifier(network, inputs, cpu), network, inputs, cpu) is not None) == kept
    assert ("going without a bfloat16 copy" in caplog.text) != kept
