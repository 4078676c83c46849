"""The demo's architecture."""

from torch import nn


def small_cnn(num_classes: int, in_chans: int = 1) -> nn.Module:
    """Four convolutions and a hidden layer, for 28x28 images."""
    layers: list[nn.Module] = []
    for width, pooled in ((16, False), (32, True), (48, False), (64, True)):
        layers += [nn.Conv2d(in_chans, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU()]
        layers += [nn.MaxPool2d(2)] * pooled
        in_chans = width
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(in_chans * 49, 64), nn.ReLU(), nn.Linear(64, num_classes))
