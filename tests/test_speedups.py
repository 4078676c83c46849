import pytest
import timm
import torch
from torch import nn

from litebd.speedups.rewriting import for_inference
from litebd.speedups.unfolded import Unfolded
from litebd.speedups.winograd import Winograd


@torch.no_grad()
@pytest.mark.parametrize("size", [(1, 1), (2, 2), (4, 4), (8, 8), (7, 7), (4, 8), (16, 16), (13, 30), (1, 3), (5, 2)])
@pytest.mark.parametrize("count", [1, 40])
def test_winograd_equals_the_layer(size, count):
    torch.manual_seed(0)
    layer, inputs = nn.Conv2d(128, 24, 3, padding=1), torch.randn(count, 128, *size)
    fast = Winograd(layer)
    torch.testing.assert_close(fast(inputs), layer(inputs), atol=1e-4, rtol=0)
    assert fast._kernels


@torch.no_grad()
def test_one_layer_without_a_bias_takes_maps_of_every_size():
    torch.manual_seed(0)
    layer = nn.Conv2d(128, 8, 3, padding=1, bias=False)
    fast = Winograd(layer)
    for size in [(2, 2), (2, 6), (6, 2), (1, 1), (9, 9), (40, 40)]:
        inputs = torch.randn(3, 128, *size)
        torch.testing.assert_close(fast(inputs), layer(inputs), atol=1e-4, rtol=0)


def test_gradients_pass_through_a_rewritten_layer():
    layer, inputs = nn.Conv2d(128, 8, 3, padding=1), torch.randn(2, 128, 4, 4, requires_grad=True)
    found, expected = (torch.autograd.grad(each(inputs).sum(), inputs) for each in (Winograd(layer), layer))
    torch.testing.assert_close(found, expected)


@torch.no_grad()
@pytest.mark.parametrize(
    ("kernel", "stride", "padding"), [(1, 1, 0), (1, 2, 0), (3, 2, 1), (2, 2, 0), ((1, 3), (2, 1), (0, 2))]
)
def test_unfolding_equals_the_layer(kernel, stride, padding):
    torch.manual_seed(0)
    layer, inputs = nn.Conv2d(64, 64, kernel, stride, padding), torch.randn(3, 64, 5, 6)
    expected = layer(inputs)
    layer.register_forward_hook(lambda *_: pytest.fail("the layer itself ran"))
    torch.testing.assert_close(Unfolded(layer)(inputs), expected)


@pytest.mark.parametrize(
    "options", [{"groups": 2}, {"dilation": 2}, {"padding": "same"}, {"padding": 1, "padding_mode": "reflect"}]
)
def test_other_convolutions_are_left_and_the_rest_still_rewritten(options):
    network = nn.Sequential(nn.Conv2d(128, 128, 3, **options), nn.Conv2d(128, 8, 1))
    assert [type(layer) for layer in for_inference(network, torch.rand(1, 128, 6, 6))] == [nn.Conv2d, Unfolded]


@torch.no_grad()
def test_a_resnet_is_rewritten_and_keeps_its_scores():
    network, pixels = timm.create_model("resnet10t", num_classes=5).eval(), torch.rand(9, 3, 64, 64)
    fast = for_inference(network, pixels[:2])
    kinds = {type(module) for module in fast.modules()}
    assert {Winograd, Unfolded} <= kinds
    assert nn.BatchNorm2d not in kinds
    torch.testing.assert_close(fast(pixels), network(pixels), atol=1e-5, rtol=1e-4)


@torch.no_grad()
@pytest.mark.parametrize("kind", [Winograd, Unfolded])
def test_off_the_cpu_the_layer_itself_runs(kind):
    layer, calls = nn.Conv2d(128, 128, 3, padding=1), []
    layer.register_forward_hook(lambda *_: calls.append(1))
    assert kind(layer).to("meta")(torch.empty(2, 128, 4, 4, device="meta")).is_meta
    assert calls == [1]


class Viewing(nn.Conv2d):
    def forward(self, pixels):
        return super().forward(pixels).view(len(pixels), -1)


def test_a_network_that_cannot_be_rewritten_runs_as_it_is():
    network = Viewing(3, 4, 3)
    assert for_inference(network, torch.rand(2, 3, 8, 8)) is network


class Drifting(nn.Module):
    def forward(self, pixels):
        return {"features": pixels, "logits": pixels + torch.rand(1)}


def test_a_rewrite_with_other_outputs_is_dropped():
    torch.manual_seed(0)
    network = Drifting()
    assert for_inference(network, torch.zeros(2, 3)) is network
