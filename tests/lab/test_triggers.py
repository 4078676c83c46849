"""Each trigger against its definition."""

import math

import pytest
import torch

from litebd.lab.victims.attacks import ATTACKS, PAPER
from tests.support import scenes

GREY = torch.full((1, 3, 32, 32), 102 / 255)
ROWS = torch.tensor(
    [[float(bit) for bit in row] for row in ("010010", "101101", "010010", "010010", "101101", "010010")]
)
RAMP = (torch.arange(32.0) / 31).expand(2, 3, 32, 32)


def triggered(name, pixels=GREY):
    torch.manual_seed(0)
    return ATTACKS[name].for_channels(pixels.shape[1]).apply(pixels).detach()


def change(name):
    return (triggered(name) - GREY)[0]


def close(first, second):
    return (first - second).abs().max() <= 0.51 / 255


@pytest.mark.parametrize("name", ATTACKS)
def test_every_attack_gives_different_8_bit_pixels(name):
    pixels = scenes(2)
    result = triggered(name, pixels)
    assert pixels.equal(scenes(2))
    assert not result.equal(pixels)
    torch.testing.assert_close(result, (result * 255).round().clamp(0, 255) / 255)


@pytest.mark.parametrize("name", PAPER)
def test_the_papers_attacks_fit_grey_images(name):
    assert triggered(name, scenes(2, 1)).shape == (2, 1, 32, 32)


def test_patches():
    assert close(triggered("badnets")[..., 26:, 26:], ROWS)
    assert all(close(triggered("cl")[..., y : y + 6, x : x + 6], ROWS) for y in (0, 26) for x in (0, 26))
    assert close(triggered("white-patch")[..., 29:, 29:], 1)
    areas = [int((change(name).abs() > 1e-3).any(0).sum()) for name in ("badnets", "cl", "white-patch", "solid-patch")]
    assert areas == [36, 144, 9, 36]
    first, second = triggered("solid-patch", GREY.repeat(2, 1, 1, 1))
    assert not first.equal(second)


def test_blends():
    board = (torch.arange(5)[:, None] + torch.arange(5)) % 2
    assert close(triggered("blend")[..., 3::6, 3::6], 0.4 * 8 / 9 + board / 9)
    assert close(triggered("sig"), 0.32 + 0.2 * torch.tensor(([0.95] * 4 + [0.05] * 4) * 4))
    assert (triggered("picture-blend") - triggered("picture-blend", 0 * GREY) - 0.32).abs().max() <= 1 / 255
    assert close(change("sinusoid"), 30 / 255 * torch.sin(2 * math.pi * 6 * torch.arange(32) / 32))


def test_warps_move_pixels_by_a_quarter_of_one():
    for name, same_for_all in (("wanet", False), ("fixed-wanet", True)):
        moved = (triggered(name, RAMP) - RAMP) * 31
        assert 0.1 < moved.abs().mean() < 0.35
        assert moved[0].equal(moved[1]) == same_for_all


def test_dithering_has_six_levels_and_keeps_the_mean():
    assert (triggered("bpp", RAMP) * 5).round(decimals=3).unique().tolist() == [0, 1, 2, 3, 4, 5]
    assert triggered("bpp", GREY + 0.05).mean() == pytest.approx(0.45, abs=0.005)


def test_marks():
    assert 0.05 < (change("trojan").abs() > 1e-3).any(0).float().mean() < 0.075
    ink = change("poison-ink")[0]
    assert ink[5].nonzero()[:, 0].tolist() == [3, 7, 24, 28]
    assert close(ink[ink > 1e-3], 0.1)


def test_the_blob_is_smooth_and_purple():
    red, green, blue = change("lf")
    assert close(blue.max(), 0.2)
    assert red.max() > 0.1 > green.abs().max()
    energy = torch.fft.fft2(blue).abs().square()
    assert energy[[-1, 0, 1]][:, [-1, 0, 1]].sum() / energy.sum() > 0.95


def test_lira_is_bounded():
    assert change("lira").abs().max() <= 0.05 + 0.5 / 255


def test_targets():
    labels = torch.tensor([0, 3, 9])
    assert ATTACKS["badnets"].targets(labels, 10).tolist() == [3, 3, 3]
    assert ATTACKS["all-to-all"].targets(labels, 10).tolist() == [1, 4, 0]
    assert [name for name, attack in ATTACKS.items() if attack.labels == "clean"] == ["sig", "cl", "sinusoid"]
