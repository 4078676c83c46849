import copy
import platform

import pytest
import timm
import torch
from torch import nn

from litebd.speedups.packed import PackedConvolution, PackedLinear
from litebd.speedups.rewriting import for_inference

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="weights are packed only there")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def kinds(network):
    return {type(module) for module in network.modules()}


@torch.no_grad()
@pytest.mark.parametrize(
    "options",
    [{}, {"bias": False, "stride": 2}, {"groups": 16, "padding": 1}, {"groups": 2, "dilation": 2, "padding": (0, 2)}],
)
def test_a_packed_convolution_equals_torchs_at_every_size_and_in_a_copy(options):
    layer = PackedConvolution(16, 32, 3, **options)
    for shape in [(1, 16, 5, 5), (40, 16, 5, 5), (3, 16, 13, 30), (16, 7, 7), (0, 16, 5, 5), (2, 16, 8, 8)]:
        inputs = torch.randn(shape)
        torch.testing.assert_close(layer(inputs), nn.Conv2d.forward(layer, inputs))
    few, many = (layer._packed[torch.float32, (count, 16, 5, 5)] for count in (1, 40))
    assert (few.is_mkldnn, many.is_mkldnn) == (True, True)
    assert len({id(each) for each in layer._packed.values()}) < 4  # the shapes
    torch.testing.assert_close(copy.deepcopy(layer)(inputs), layer(inputs))


@torch.no_grad()
@pytest.mark.parametrize("outputs", [1, 24, 2**14 + 1])
def test_a_packed_linear_layer_equals_torchs(outputs):
    layer = PackedLinear(64, outputs)
    for inputs in (torch.randn(64), torch.randn(1, 64), torch.randn(3, 7, 64), torch.randn(2, 64, 20).mT):
        torch.testing.assert_close(layer(inputs), nn.Linear.forward(layer, inputs))


def test_gradients_pass_through_and_other_devices_use_torchs_kernel():
    layer, inputs = PackedConvolution(8, 4, 3), torch.randn(2, 8, 4, 4, requires_grad=True)
    found, expected = (
        torch.autograd.grad(each.sum(), inputs) for each in (layer(inputs), nn.Conv2d.forward(layer, inputs))
    )
    torch.testing.assert_close(found, expected)
    with torch.no_grad():
        assert layer.to("meta")(inputs.to("meta")).shape == (2, 4, 2, 2)


@pytest.mark.parametrize("options", [{"padding": "same"}, {"padding": 1, "padding_mode": "reflect"}])
def test_other_convolutions_are_left_and_the_rest_still_rewritten(options):
    network = nn.Sequential(nn.Conv2d(8, 8, 3, **options), nn.Conv2d(8, 8, 1))
    assert [type(layer) for layer in for_inference(network, torch.rand(1, 8, 6, 6))] == [nn.Conv2d, PackedConvolution]


@torch.no_grad()
def test_a_resnet_is_rewritten_and_keeps_its_scores():
    network, pixels = timm.create_model("resnet10t", num_classes=5).eval(), torch.rand(9, 3, 64, 64)
    fast, packed = for_inference(network, pixels[:2]), {PackedConvolution, PackedLinear}
    assert kinds(fast) & {*packed, nn.BatchNorm2d} == packed
    assert kinds(network) & {*packed, nn.BatchNorm2d} == {nn.BatchNorm2d}
    torch.testing.assert_close(fast(pixels), network(pixels), atol=1e-5, rtol=1e-4)


class HomeMade(nn.Module):
    def __init__(self, ending):
        super().__init__()
        self.convolution, self.norm, self.ending = nn.Conv2d(64, 16, 3), nn.BatchNorm2d(16), ending

    def forward(self, pixels):
        return self.ending(self.norm(self.convolution(pixels.to(self.convolution.weight.dtype))))


@torch.no_grad()
@pytest.mark.parametrize(
    "ending", [lambda maps: maps.view(maps.size(0), -1), lambda maps: maps if maps.ndim == 4 else None]
)
def test_a_network_that_reads_its_layers_and_views_or_branches_is_rewritten(ending):
    network, pixels = HomeMade(ending), torch.rand(3, 64, 5, 5)
    fast = for_inference(network, pixels[:2])
    assert PackedConvolution in kinds(fast)
    torch.testing.assert_close(fast(pixels), network(pixels))


@pytest.mark.parametrize(
    "ending",
    [
        lambda maps: maps.view(torch.int32),  # raises once rewritten
        lambda maps: {"features": maps, "logits": maps + torch.rand(1)},  # gives other outputs
    ],
)
def test_a_network_that_cannot_be_rewritten_runs_as_it_is_and_only_logs_why(ending, capsys, caplog):
    network = HomeMade(ending)
    caplog.set_level("INFO")
    assert for_inference(network, torch.rand(2, 64, 5, 5)) is network
    assert capsys.readouterr() == ("", "")
    assert "going without the rewrite of HomeMade" in caplog.text


@torch.no_grad()
def test_timms_batch_norms_are_folded_and_keep_their_activations():
    network, pixels = timm.create_model("test_efficientnet").eval(), torch.rand(2, 3, 32, 32)
    fast = for_inference(network, pixels)
    assert not any(issubclass(kind, nn.BatchNorm2d) for kind in kinds(fast))
    torch.testing.assert_close(fast(pixels), network(pixels))


class Viewing(nn.Conv2d):
    def forward(self, pixels):
        return super().forward(pixels).view(len(pixels), -1)


def test_an_untraced_network_that_cannot_take_the_layout_runs_as_it_is():
    network = Viewing(3, 4, 3)
    assert for_inference(network, torch.rand(2, 3, 8, 8)) is network
