from types import SimpleNamespace

import pytest
import torch
from diffusers import DDPMScheduler
from torch.nn import functional as F

from litebd.defense.classifier import BlackBox
from litebd.lab.experiments import baselines, diffusion
from litebd.lab.experiments.transformations import TRANSFORMATIONS, one_by_one
from tests.support import sample_pixels, scenes


def knowing(scene):
    """A perfect diffusion model of a world with one image in it."""
    scheduler, steps = DDPMScheduler(), []

    def unet(state, step):
        steps.append(step)
        signal = scheduler.alphas_cumprod[step]
        return SimpleNamespace(sample=(state - signal.sqrt() * (2 * scene - 1)) / (1 - signal).sqrt())

    return diffusion.Diffusion(unet, scheduler), steps


def test_zip_keeps_the_observed_means_and_takes_the_detail_from_the_model():
    scene = 0.8 * scenes(1)
    model, steps = knowing(scene)
    checks = 0.05 * (-1.0) ** (torch.arange(32) + torch.arange(32)[:, None])
    torch.testing.assert_close(model.zip(scene + 0.1 + checks), scene + 0.1, atol=1e-4, rtol=0)
    assert steps == list(range(950, -1, -50))


def test_sampdetox_denoises_twice_from_step_120():
    scene = scenes(1)
    model, steps = knowing(scene)
    patched = scene.clone()
    patched[..., -6:, -6:] = 1
    torch.testing.assert_close(model.sampdetox(patched), scene, atol=1e-3, rtol=0)
    assert steps == 2 * list(range(119, -1, -1))


def test_ssim_is_one_away_from_a_change_and_low_on_it():
    scene = scenes(1)
    changed = scene.clone()
    changed[..., :8, :8] = 1 - changed[..., :8, :8]
    alike = diffusion.ssim_map(changed, scene)
    torch.testing.assert_close(alike[..., 12:, :], torch.ones(1, 1, 20, 32), atol=1e-3, rtol=0)
    assert alike[0, 0, 3, 3] < 0.2


def test_diffused_images_are_computed_once(tmp_path, monkeypatch):
    model, steps = knowing(scenes(1))
    monkeypatch.setattr(diffusion, "load_diffusion", lambda _: model)
    first = diffusion.stored(tmp_path, "zip", scenes(12))
    assert diffusion.stored(tmp_path, "zip", scenes(12)).equal(first)
    assert len(steps) == 2 * diffusion.ZIP_STEPS


@pytest.mark.hub
@pytest.mark.parametrize("method", ["zip", "sampdetox"])
def test_the_published_model_restores_a_clean_image(method):
    torch.manual_seed(0)
    clean = F.pad(sample_pixels()[:1], [2] * 4).expand(-1, 3, -1, -1)
    assert -10 * F.mse_loss(diffusion.purify(method, clean), clean).log10() > 18


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_each_transformation_changes_an_image_and_leaves_it_recognisable(name):
    torch.manual_seed(0)
    pixels = scenes(8)
    result = one_by_one(TRANSFORMATIONS[name][1], pixels)
    errors = torch.cdist(*(each[..., 6:-6, 6:-6].diff().flatten(1) for each in (result, pixels)))
    assert (result - pixels).abs().mean() > 1e-3
    assert errors.diag().mean() < errors.mean()


def test_the_authors_procedure_takes_the_lowest_band_of_the_commonest_other_label():
    replies = iter([[3, 3], [3, 5, 7, 7, 7, 5] + [3] * 44, [7]])
    answers = baselines.told_the_target(
        BlackBox(lambda _: torch.tensor(next(replies)), "labels"), lambda x, _: x, scenes(1), torch.tensor([3])
    )
    assert (answers.labels.item(), answers.band.item(), answers.queries.item()) == (7, 2, 53)


def test_shrink_pad_keeps_a_28_pixel_image():
    padded = baselines.shrink_pad(torch.ones(9, 3, 32, 32))
    assert (padded > 0.5).sum((2, 3)).unique().tolist() == [28 * 28]
