"""Large images with no witness."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from litebd import Defense, DefenseError, LiteBDError, Options
from litebd.defense.probes.edits import filled
from litebd.defense.probes.repairer import KINDS, load_repairer
from litebd.defense.probes.views import Networks, Views
from litebd.evaluation import triggers
from litebd.files import ASSETS, DEMO
from tests.support import TARGET, colour_classifier, coloured, enlarged_samples, large_demo, scenes


def photos(count=4, size=(160, 160)):
    return (scenes(count, size=size) + 2 * scenes(count, 1, size, seed=1)) / 3


def repaired(pixels):
    return Views(pixels.clamp(0, 1), Options(), Networks(None, None, load_repairer("compact")), repairs=True)


@pytest.mark.parametrize("size", [(160, 160), (300, 420)])
@pytest.mark.parametrize(("trigger", "kind"), [(triggers.badge, "region"), (triggers.sinusoid, "waves")])
@torch.no_grad()
def test_it_names_and_removes_a_trigger_at_any_size(trigger, kind, size):
    torch.manual_seed(0)
    clean = photos(size=size)
    views = repaired(trigger(clean))
    assert (views.repair.kinds.argmax(1) == KINDS.index(kind)).all()
    assert (views.repair.kinds.amax(1) > 0).all()
    assert (views.source - clean).square().mean() < 0.5 * (views.pixels - clean).square().mean()


def test_filling_changes_only_the_region_and_its_margin():
    pixels, region = torch.full((1, 3, 96, 96), 0.3), torch.zeros(1, 1, 96, 96, dtype=torch.bool)
    pixels[..., 40:60, 10:30], region[..., 40:60, 10:30], pixels[..., :, 80:] = 1, True, 0.8
    result = filled(pixels, region)
    assert (result[..., 40:60, 10:30] - 0.3).abs().max() < 0.02
    assert result[..., 40:].equal(pixels[..., 40:])
    assert filled(pixels, region | True).isfinite().all()


def test_a_moving_sticker_is_stopped_and_clean_images_are_left_alone():
    torch.manual_seed(0)
    (pixels, truth), defense = enlarged_samples(), Defense(large_demo(push=30), seed=0)
    answers = defense(triggers.badge(pixels))
    assert (answers.original_labels == TARGET).all()
    assert answers.labels.equal(truth)
    assert not defense(pixels).purified.any()


def test_a_sticker_that_the_classifier_ignores_changes_nothing():
    torch.manual_seed(0)
    assert not Defense(large_demo(push=0), seed=0)(triggers.badge(enlarged_samples()[0])).purified.any()


@pytest.mark.parametrize("outputs", ["logits", "labels", "multi-logits"])
def test_grey_images_and_every_kind_of_output(outputs):
    answers = Defense(lambda x: x.mean(3)[:, 0, :5] * 20 - 10, outputs=outputs, seed=0)(scenes(2, 1, (70, 90)))
    assert answers.pixels.shape == (2, 1, 70, 90)
    assert set(answers.queries.tolist()) <= {3, 9, 17}


def test_it_fails_closed(tmp_path):
    with pytest.raises(LiteBDError, match="not a repairer"):
        load_repairer(DEMO / "model.safetensors")
    weights = load_file(ASSETS / "repairer.safetensors")
    weights["kinds.bias"][0] = torch.nan
    save_file(weights, tmp_path / "diverged.safetensors")
    with pytest.raises(DefenseError, match="NaN"):
        Defense(colour_classifier, repairer=tmp_path / "diverged.safetensors")(coloured(1)[0])


def test_the_embedded_networks_are_under_ten_megabytes():
    assert sum(path.stat().st_size for path in ASSETS.glob("*.safetensors")) < 10e6


@pytest.mark.parametrize("last", [-8, -torch.inf])
def test_multi_label_backdoors_are_reported_with_their_evidence_even_beside_an_infinite_score(last):
    pushed, plain = large_demo(push=1), large_demo(push=0)

    def classifier(pixels):
        fired = (pushed(pixels) - plain(pixels))[:, TARGET]
        return torch.stack([16 * fired - 8, 14 * fired - 7, 0 * fired + 6, 0 * fired + last], 1)

    torch.manual_seed(0)
    answers = Defense(classifier, outputs="multi-logits", seed=0)(triggers.badge(enlarged_samples()[0][:2]))
    assert answers.purified.all()
    assert (answers.evidence > 0).all()
    assert answers.queries.tolist() == [9, 9]


def test_a_binary_classifier_that_gives_its_usual_answer_for_the_discs_keeps_its_clean_answers():
    def classifier(pixels):
        """Unsure only of the flattened probe, which is grey."""
        grey = (pixels - pixels.mean(1, keepdim=True)).abs().mean((1, 2, 3)) < 1e-3
        return torch.where(grey & (pixels.flatten(1).amax(1) > 0.95), -1.0, 6.0)

    assert not Defense(classifier, outputs="logits", seed=0)(photos()).purified.any()
