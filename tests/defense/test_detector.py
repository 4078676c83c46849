import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional as F

from litebd import Defense
from litebd.defense.policies import shipped
from litebd.defense.probes.detector import load_detector
from litebd.defense.probes.transplants import matched_discs, plain_discs
from litebd.errors import DefenseError, LiteBDError
from litebd.files import ASSETS, DEMO
from litebd.lab.victims.attacks import PAPER
from tests.support import demo_network, sample_pixels, scenes


@pytest.mark.parametrize("attack", ["badnets", "blend", "wanet", "sig", "trojan"])
@pytest.mark.parametrize("side", [32, 224])
def test_it_marks_triggers_and_not_clean_images(attack, side):
    torch.manual_seed(0)
    clean = F.pad(sample_pixels()[:2], [2] * 4)
    marks = load_detector("compact")(F.interpolate(torch.cat([clean, PAPER[attack].apply(clean)]), side))
    assert (marks > shipped("probes").marks["mark"]).tolist() == [False, False, True, True]


def test_a_mark_brings_more_queries_but_changes_no_answer_alone():
    def steady(pixels):
        return torch.arange(5.0).expand(len(pixels), -1)

    patched = PAPER["badnets"].apply(scenes(3))
    answers = Defense(steady, seed=0)(patched)
    assert answers.queries.min() >= 9
    assert not answers.purified.any()
    assert Defense(steady, seed=0, detector="none")(patched).queries.tolist() == [4, 4, 4]


def test_the_demos_triggers_go_without_it():
    assert Defense(demo_network(), seed="demo", detector="none")(sample_pixels()).labels.tolist() == [7, 1, 8, 7, 9, 8]


@pytest.mark.parametrize(
    ("name", "message"), [("compcat", "not compact"), (DEMO / "model.safetensors", "not a detector")]
)
def test_there_is_no_fallback(name, message):
    with pytest.raises(LiteBDError, match=message):
        Defense(demo_network(), detector=name)


def test_a_detector_that_gives_nan_fails_closed(tmp_path):
    weights = load_file(ASSETS / "detector.safetensors")
    weights["head.bias"][0] = torch.nan
    save_file(weights, tmp_path / "diverged.safetensors")
    with pytest.raises(DefenseError, match="NaN"):
        Defense(demo_network(), detector=tmp_path / "diverged.safetensors")(sample_pixels())


def test_a_transplants_host_has_the_images_grey_levels_and_nothing_else_of_it():
    probes = scenes(2, size=(31, 45))
    matched = matched_discs(probes)
    assert plain_discs(probes).equal(plain_discs(1 - probes))
    torch.testing.assert_close(matched[:, 0].flatten(1).sort().values, probes.mean(1).flatten(1).sort().values)
    assert torch.corrcoef(torch.stack([matched[0, 0].flatten(), probes[0].mean(0).flatten()]))[0, 1].abs() < 0.4
