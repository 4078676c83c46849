import pytest
import timm
import torch
from torch import nn

from litebd.speedups import for_inference
from litebd.winograd import Winograd


@torch.no_grad()
@pytest.mark.parametrize("size", [(1, 1), (2, 2), (4, 4), (8, 8), (7, 7), (4, 8), (16, 16), (13, 30), (1, 3)])
@pytest.mark.parametrize("count", [1, 40])
def test_winograd_equals_the_layer(size, count):
    torch.manual_seed(0)
    layer, inputs = nn.Conv2d(128, 24, 3, padding=1), torch.randn(count, 128, *size)
    torch.testing.assert_close(Winograd(layer)(inputs), layer(inputs), atol=1e-4, rtol=0)


@torch.no_grad()
def test_a_resnet_is_rewritten_and_keeps_its_scores():
    network, pixels = timm.create_model("resnet10t", num_classes=5).eval(), torch.rand(9, 3, 64, 64)
    fast = for_inference(network, pixels[:2])
    kinds = {type(module) for module in fast.modules()}
    assert Winograd in kinds
    assert nn.BatchNorm2d not in kinds
    torch.testing.assert_close(fast(pixels), network(pixels), atol=1e-5, rtol=1e-4)


def test_a_rewritten_layer_can_leave_the_cpu():
    moved = Winograd(nn.Conv2d(64, 64, 3, padding=1)).to("meta")
    assert moved(torch.empty(2, 64, 16, 16, device="meta")).is_meta
    assert not moved._kernels


class Viewing(nn.Conv2d):
    def forward(self, pixels):
        return super().forward(pixels).view(len(pixels), -1)


def test_a_network_that_cannot_be_rewritten_runs_as_it_is():
    network = Viewing(3, 4, 3)
    assert for_inference(network, torch.rand(2, 3, 8, 8)) is network
