import numpy as np
import pytest
import torch

from litebd import Calibration, Defense
from litebd.defense.calibration.poison import planted, without_look_alikes
from litebd.defense.calibration.threshold import affordable_share, conformal, interval_of
from litebd.errors import LiteBDError
from tests.support import linear_classifier, scenes


def test_the_share_holds_in_expectation_and_the_interval_covers_it():
    generator = torch.Generator().manual_seed(0)
    samples = torch.rand(200, 299, generator=generator)
    thresholds = [conformal(evidence, 0.02) for evidence in samples]
    shares, (low, high) = 1 - np.array(thresholds), interval_of(samples[0], thresholds[0], 299)
    assert interval_of(samples[0], thresholds[0], 100)[1] > high  # near-duplicates are less evidence
    assert shares.mean() == pytest.approx(0.02, abs=0.002)
    assert ((low <= shares) & (shares <= high)).mean() == pytest.approx(0.95, abs=0.04)


@pytest.mark.parametrize("outputs", ["logits", "labels", "multi-logits"])
def test_it_holds_on_other_images_under_another_seed(outputs):
    classifier = linear_classifier(1, (28, 28))
    options = {"false_alarms": 0.1, "outputs": outputs, "witness": "none"}
    calibration = Defense(classifier, seed=1, **options).calibrate(scenes(400, 1, (28, 28), seed=1))
    answers = Defense(classifier, seed=2, calibration=calibration, **options)(scenes(600, 1, (28, 28), seed=2))
    assert answers.purified.float().mean().item() == pytest.approx(0.1, abs=0.045)


def test_too_few_images_says_how_many_are_needed():
    with pytest.raises(LiteBDError, match="at least 200"):
        Defense(linear_classifier(), false_alarms=0.01).calibrate(scenes(5))


@pytest.mark.parametrize(("cost", "share"), [(1, 0.008), (0.25, 0.03), (0, 0.05)])
def test_more_answers_may_change_where_changing_them_costs_less(cost, share):
    assert affordable_share(torch.linspace(0, 3, 400), torch.full((400,), float(cost)), 0.007) == share


@pytest.mark.parametrize(("targets", "level"), [([2], 1.5), ([0, 1, 2, 3], 6)], ids=["one label", "several"])
def test_planted_images_stand_out_and_ordinary_ones_do_not(targets, level):
    evidence, labels = -0.2 * torch.linspace(1, 0.002, 400).log(), torch.arange(400) % 4
    assert not planted(evidence, labels, strong=1).any()
    evidence[:20], labels[:20] = level, torch.tensor(targets).repeat(20)[:20]
    found = planted(evidence, labels, strong=1)
    assert found[:20].all()
    assert found[20:].sum() <= 12


@pytest.mark.parametrize(("level", "expected"), [(2, 0), (5, 7)], ids=["a class's unusual images", "far out"])
def test_a_few_images_of_one_label_are_set_aside_only_if_far_out(level, expected):
    evidence, labels = -0.05 * torch.linspace(1, 0.1, 400).log(), torch.arange(400) % 4
    evidence[:7], labels[:7] = level, 2
    assert planted(evidence, labels, strong=1).sum() == expected


@pytest.mark.parametrize(
    ("classes", "rivals", "kept"),
    [(20, [4] * 5 + [5, 5, 7], 0), (20, range(4, 12), 8), (20, [9] * 8, 8), (6, [0, 1, 2, 4, 5, 4, 5, 4], 8)],
    ids=["classes that look alike", "a trigger", "a trigger on one class", "a trigger among few classes"],
)
def test_a_class_that_resembles_others_is_not_taken_for_a_backdoor(classes, rivals, kept):
    clean = torch.arange(classes).repeat_interleave(10)
    usual = (clean + 1 + torch.arange(len(clean)) % 2) % classes  # each class resembles the next two
    labels, rivals = torch.cat([torch.full((8,), 3), clean]), torch.cat([torch.tensor([*rivals]), usual])
    assert without_look_alikes(torch.arange(len(labels)) < 8, labels, rivals).sum() == kept


@pytest.mark.parametrize("change", [{"bands": 40}, {"scale": 0.5}, {"detector": "none"}, {"outputs": "labels"}])
def test_it_is_refused_under_other_options(change, tmp_path):
    classifier, options = linear_classifier(1, (28, 28)), {"false_alarms": 0.2, "witness": "none"}
    made = Defense(classifier, **options).calibrate(scenes(10, 1, (28, 28)))
    made.save(tmp_path / "calibration")
    assert Defense(classifier, calibration=Calibration.load(tmp_path / "calibration"), **options).calibration == made
    with pytest.raises(LiteBDError, match=f"made with {next(iter(change))}="):
        Defense(classifier, calibration=made, **options | change)


def test_another_file_is_not_taken_for_a_calibration(tmp_path):
    (tmp_path / "notes").write_text("some text")
    with pytest.raises(LiteBDError, match="did not write it"):
        Calibration.load(tmp_path / "notes")
