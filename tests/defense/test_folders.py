"""Calibration folders as people have them."""

import pytest
import torch
from torch.nn import functional as F

from litebd import Defense, LiteBDError
from litebd.defense.calibration import proof
from litebd.defense.calibration.scenes import folds_of, scenes_of
from litebd.defense.witness.ranking import Ranking
from litebd.evaluation.changes import CHANGES
from litebd.images import to_levels
from tests.support import CLASSES, colour_classifier, coloured, knowing_colours, scenes


def frames(clips, length):
    pixels = coloured(clips, side=80)[0]
    return torch.stack([image[:, 4:76, shift : shift + 72] for image in pixels for shift in range(length)])


def test_frames_and_copies_share_a_scene_and_a_fold():
    pixels = scenes(30, size=(72, 72))
    resized = F.interpolate(F.interpolate(pixels, 60, mode="bilinear"), 72, mode="bilinear")
    found = scenes_of(to_levels(torch.cat([pixels, resized, pixels.flip(3), pixels.rot90(1, (2, 3))])))
    assert found.view(4, 30).equal(torch.arange(30).expand(4, -1))
    folds = folds_of(found, found % 2).view(4, 30)
    assert folds.equal(folds[:1].expand(4, -1))
    assert folds[0].bincount().tolist() == [5] * 6


@pytest.mark.parametrize("witness", ["auto", "none"])
def test_a_few_clips_are_refused(witness):
    with pytest.raises(LiteBDError, match=r"show only \d+ different scenes"):
        Defense(colour_classifier, witness=witness).calibrate(frames(clips=28, length=5))


def test_one_class_is_refused():
    pixels, truth = coloured(560)
    with pytest.raises(LiteBDError, match="are of one class: 140 of the 140"):
        Defense(colour_classifier).calibrate(pixels[truth == 1])


def test_grey_photos_are_refused_for_a_model_that_needs_colour():
    def unsure(pixels):
        return colour_classifier(pixels) / 5

    grey, encoders = coloured(140)[0].mean(1, keepdim=True).expand(-1, 3, -1, -1), [knowing_colours().encoder]
    with pytest.raises(LiteBDError, match=r"grey photos.*grey_traffic=true"):
        Defense(unsure).calibrate(grey, encoders=encoders)


def test_a_missing_class_is_listed_and_keeps_its_answers():
    defense, (pixels, truth) = Defense(colour_classifier, seed=0), coloured(190, seed=1)
    calibration = defense.calibrate(pixels[truth != 0])
    assert (calibration.label_counts, calibration.about_witness.unheard) == ((0, 48, 47, 47), (0,))
    pixels, truth = coloured(20 * CLASSES, seed=2)
    assert (defense(pixels[truth == 0]).labels == 0).float().mean() >= 0.9


@pytest.mark.parametrize("shape", [(3, 72, 80), (1, 28, 28)])
@pytest.mark.parametrize("name", CHANGES)
def test_an_everyday_change_is_slight_and_repeatable(name, shape):
    pixels = scenes(2, shape[0], shape[1:])
    changed = CHANGES[name](pixels)
    assert changed.equal(CHANGES[name](pixels))
    assert changed.equal(to_levels(changed) / 255)
    assert (changed - pixels).abs().mean() < 0.2


def test_a_forced_label_does_not_bring_its_usual_ranking_along():
    generator, labels = torch.Generator().manual_seed(0), torch.arange(200) % 10
    scores = (torch.randn(10, 10, generator=generator) + 8 * torch.eye(10))[labels]
    scores = (scores + 0.3 * torch.randn(200, 10, generator=generator))[:, None]
    ranking, forced = Ranking.fit(scores[:100]), scores[labels > 0] + 20 * torch.eye(10)[0]
    assert ranking(scores[100:]).quantile(0.9) < 2 < 5 < ranking(forced).quantile(0.1)
    assert Ranking.fit(scores[..., :2]) is None


def test_a_feature_that_replays_is_no_trigger_if_the_witness_sees_that_class_too():
    labels, doubts = torch.tensor([0] * 8 + [1] * 8), torch.tensor([4.0] * 7 + [-1.0] * 7 + [3.0] * 2)
    assert proof._disputed(torch.ones(16, dtype=torch.bool), doubts, labels).equal(labels == 0)
