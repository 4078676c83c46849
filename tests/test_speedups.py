import pytest
import timm
import torch
from torch import nn

from litebd.speedups.rewriting import for_inference
from litebd.speedups.unfolded import Unfolded
from litebd.speedups.winograd import Winograd


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def assert_equals_torchs_kernel_without_it(layer, inputs):
    with torch.no_grad(), pytest.MonkeyPatch.context() as patch:
        expected = nn.Conv2d.forward(layer, inputs)
        patch.delattr(nn.Conv2d, "_conv_forward")
        torch.testing.assert_close(layer(inputs), expected, atol=1e-4, rtol=0)


def kinds(network):
    return {type(module) for module in network.modules()}


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("count", [1, 40])
def test_one_winograd_layer_takes_maps_of_every_size(bias, count):
    layer = Winograd(128, 24, 3, padding=1, bias=bias)
    for size in [(1, 1), (2, 2), (4, 4), (8, 8), (7, 7), (4, 8), (16, 16), (13, 30), (1, 3), (5, 2), (2, 5)]:
        assert_equals_torchs_kernel_without_it(layer, torch.randn(count, 128, *size))


@pytest.mark.parametrize(
    ("kernel", "stride", "padding"), [(1, 1, 0), (1, 2, 0), (3, 2, 1), (2, 2, 0), ((1, 3), (2, 1), (0, 2))]
)
def test_unfolding_equals_the_convolution(kernel, stride, padding):
    assert_equals_torchs_kernel_without_it(Unfolded(64, 64, kernel, stride, padding), torch.randn(3, 64, 5, 6))


@torch.no_grad()
@pytest.mark.parametrize("kind", [Winograd, Unfolded])
@pytest.mark.parametrize(("device", "side"), [("meta", 4), ("cpu", 40)])
def test_torchs_kernel_runs_off_the_cpu_and_on_wide_maps(kind, device, side, monkeypatch):
    monkeypatch.setattr(nn.Conv2d, "_conv_forward", lambda *_: "torch's")
    assert kind(128, 128, 3, padding=1).to(device)(torch.empty(1, 128, side, side, device=device)) == "torch's"


@pytest.mark.parametrize("kind", [Winograd, Unfolded])
def test_gradients_pass_through(kind):
    layer, inputs = kind(128, 64, 3, padding=1), torch.randn(2, 128, 4, 4, requires_grad=True)
    found, expected = (torch.autograd.grad(f(layer, inputs).sum(), inputs) for f in (kind.forward, nn.Conv2d.forward))
    torch.testing.assert_close(found, expected)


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
    assert kinds(fast) & {Winograd, Unfolded, nn.BatchNorm2d} == {Winograd, Unfolded}
    assert kinds(network) & {Winograd, Unfolded, nn.BatchNorm2d} == {nn.BatchNorm2d}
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
    assert Unfolded in kinds(fast)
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
