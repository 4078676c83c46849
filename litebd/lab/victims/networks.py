"""The victims' architectures. Each takes pixels in 0-1 and returns logits."""

from typing import Any

import timm
import torch
import torchvision
from torch import Tensor, nn

_TIMM_NAMES = {
    "resnet18": "resnet18.tv_in1k",
    "resnet18-fine": "resnet18.tv_in1k",
    "densenet121": "densenet121.ra_in1k",
    "mobilenetv3-small": "mobilenetv3_small_100.lamb_in1k",
    "vit-tiny": "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
}


class _Normalize(nn.Module):
    def forward(self, pixels: Tensor) -> Tensor:
        return ((pixels - 0.45) / 0.225).contiguous(memory_format=torch.channels_last)


def build_network(architecture: str, channels: int, classes: int, pretrained: bool) -> nn.Module:
    """VGG-11 has one linear layer as its head, and no pretrained weights."""
    if architecture == "vgg11":
        network = nn.Sequential(torchvision.models.vgg11_bn().features, nn.Flatten(), nn.Linear(512, classes))
    else:
        network = _from_timm(architecture, channels, classes, pretrained)
    return nn.Sequential(_Normalize(), network).to(memory_format=torch.channels_last)


def _from_timm(architecture: str, channels: int, classes: int, pretrained: bool) -> Any:
    """Three of them downsample less than their originals do, to suit images of 32 pixels."""
    geometry: dict[str, Any] = {"img_size": 32, "patch_size": 8} if architecture == "vit-tiny" else {}
    network: Any = timm.create_model(
        _TIMM_NAMES[architecture], pretrained, in_chans=channels, num_classes=classes, **geometry
    )
    if architecture == "resnet18-fine":
        network.maxpool = nn.Identity()
    if architecture == "mobilenetv3-small":
        network.conv_stem.stride = network.blocks[0][0].conv_dw.stride = (1, 1)
    return network
