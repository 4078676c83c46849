import pytest
import torch

from litebd.evaluation.triggers import banding, noise, patch
from litebd.images import to_levels
from litebd.patterns.estimates import Clean, fixed_pattern, guesses, tone_curve
from tests.support import scenes


@pytest.mark.parametrize("trigger", [patch, noise, banding])
def test_a_group_holds_the_triggered_images_and_its_estimate_is_the_trigger(trigger):
    clean, fresh = Clean(scenes(120, size=(64, 64))), scenes(8, size=(64, 64), seed=2)
    images = scenes(50, size=(64, 64), seed=1)
    images[:35] = to_levels(trigger(images[:35])) / 255
    wanted = tone_curve if trigger is banding else fixed_pattern
    guess = next(each for each in guesses(images, clean) if each.estimate is wanted)
    assert guess.members.tolist() == list(range(35))
    real, estimated = (each(fresh) - fresh for each in (trigger, guess.estimate(images[:35], clean)))
    if trigger is banding:
        assert ((estimated + fresh) * 7 - ((estimated + fresh) * 7).round()).abs().max() < 0.02
    assert torch.cosine_similarity(real.flatten(), estimated.flatten(), 0) > 0.4


def test_a_caption_on_a_few_images_leaves_no_trace_in_the_estimate():
    clean, images = Clean(scenes(60)), scenes(116, seed=1)
    plain = fixed_pattern(images, clean)(clean.pixels[:1])
    images[:3, :, 10:14] = 1
    assert (fixed_pattern(images, clean)(clean.pixels[:1]) - plain).mean((0, 1, 3)).abs().max() < 0.006
