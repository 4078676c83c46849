"""Find a trigger's known pattern in an image. A small network would take far longer to learn a faint one."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_VIEWS = [(share * flip, share) for share in (1, 0.96, 0.92, 0.88, 0.84, 0.8, 0.76) for flip in (1, -1)]


class Matcher(nn.Module):
    """Maps (N, 3, h, w) thumbnails to (N, kinds): how well each trigger's mean effect matches, at its best place.

    The unit is the logarithm of the match over the best that clean images reach.
    """

    def __init__(self, kinds: int, size: Sequence[int]) -> None:
        super().__init__()
        self.templates = nn.Buffer(torch.zeros(kinds, len(_VIEWS), 3, *size))
        self.usual = nn.Buffer(torch.zeros(kinds))

    def fit(self, clean: Tensor, triggered: Sequence[Tensor]) -> None:
        """From the same images with no trigger, and with each kind."""
        if not triggered:
            return
        views = clean.new_tensor([[[across, 0, 0], [0, down, 0]] for across, down in _VIEWS])
        grid = F.affine_grid(views, [len(views), *clean.shape[1:]], align_corners=False)
        for place, marked in enumerate(triggered):
            effect = (_whitened(marked) - _whitened(clean)).mean(0).expand(len(views), -1, -1, -1)
            self.templates[place] = _unit(F.grid_sample(effect, grid, align_corners=False))
        self.usual.add_(self(clean).quantile(0.9, 0))

    def forward(self, thumbnails: Tensor) -> Tensor:
        spectra, matches = torch.fft.rfft2(_unit(_whitened(thumbnails))), [thumbnails.new_zeros(len(thumbnails), 0)]
        for views in self.templates:
            product = (spectra[:, None] * torch.fft.rfft2(views).conj()).sum(2)
            matches.append(torch.fft.irfft2(product, thumbnails.shape[-2:]).flatten(1).amax(1, keepdim=True))
        return torch.cat(matches, 1).clamp(min=0.01).log() - self.usual


class Grain(nn.Module):
    """Maps (N, 2, h, w) maps of fine detail, across and down, to (N, kinds): how well each trigger's effect matches.

    A warp shows only in where the image is soft. The unit is two of the clean images' standard deviations.
    """

    def __init__(self, kinds: int, size: Sequence[int]) -> None:
        super().__init__()
        self.templates = nn.Buffer(torch.zeros(kinds, 2 * size[0] * size[1]))
        self.usual = nn.Buffer(torch.zeros(kinds))

    def fit(self, clean: Tensor, triggered: Sequence[Tensor]) -> None:
        """As a Matcher's. An image would match a template that it helped to make, so every second one is spared."""
        for place, marked in enumerate(triggered):
            effect = (_uneven(marked[::2]) - _uneven(clean[::2])).mean(0)
            matches = _uneven(clean[1::2]) @ effect
            unit = 2 * matches.std(correction=0) + 1e-4
            self.templates[place], self.usual[place] = effect / unit, matches.quantile(0.9) / unit

    def forward(self, details: Tensor) -> Tensor:
        return (_uneven(details) @ self.templates.T - self.usual).clamp(max=3)


def _uneven(details: Tensor) -> Tensor:
    return F.normalize((details - F.avg_pool2d(details, 7, 1, 3, count_include_pad=False)).tanh().flatten(1))


def _whitened(thumbnails: Tensor) -> Tensor:
    """Local contrast at one strength everywhere, so that the image's own edges do not drown the picture."""
    contrast = thumbnails - F.avg_pool2d(thumbnails, 3, 1, 1, count_include_pad=False)
    return contrast / (F.avg_pool2d(contrast.square(), 3, 1, 1) + 1e-5).sqrt()


def _unit(maps: Tensor) -> Tensor:
    return F.normalize(maps.flatten(1)).view_as(maps)
