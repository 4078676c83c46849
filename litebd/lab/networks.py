"""The victims' architectures. Each takes pixels in 0-1 and returns logits."""

import timm
import torch
import torchvision
from torch import Tensor, nn


class _Normalize(nn.Module):
    def forward(self, pixels: Tensor) -> Tensor:
        return ((pixels - 0.45) / 0.225).contiguous(memory_format=torch.channels_last)


def build_network(architecture: str, channels: int, classes: int, pretrained: bool) -> nn.Module:
    """`resnet18-fine` is ResNet-18 without its max-pool. VGG-11 has one linear layer as its head."""
    network: nn.Module
    if architecture == "vgg11":
        network = nn.Sequential(torchvision.models.vgg11_bn().features, nn.Flatten(), nn.Linear(512, classes))
    else:
        network = timm.create_model("resnet18.tv_in1k", pretrained, in_chans=channels, num_classes=classes)
        if architecture == "resnet18-fine":
            network.maxpool = nn.Identity()
    return nn.Sequential(_Normalize(), network).to(memory_format=torch.channels_last)
