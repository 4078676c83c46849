"""The small part of the witness that is fitted to one classifier's images, in closed form."""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor, nn

from litebd.defense.witness.encoders import Features, within

_GAMMA, _RIDGE = 0.35, 0.08
_SHRINKAGE = 0.1
_MOST_DEVIATIONS = 6


class Regression(nn.Module):
    """Kernel ridge regression. Inputs are scaled so that a typical one lies a unit from their centre."""

    def __init__(self, centre: Tensor, scale: Tensor, examples: Tensor, coefficients: Tensor) -> None:
        super().__init__()
        self.centre, self.scale, self.examples, self.coefficients = map(
            nn.Buffer, (centre, scale, examples, coefficients)
        )
        self._lengths = nn.Buffer(_squares(examples), persistent=False)

    @classmethod
    def fit(cls, inputs: Tensor, scale: Tensor, targets: Tensor) -> Self:
        centre = inputs.mean(0)
        examples = (inputs - centre) / scale
        gram = _kernel(examples, examples, _squares(examples)) + _RIDGE * torch.eye(len(inputs), device=inputs.device)
        return cls(centre, scale, examples, torch.cholesky_solve(targets, torch.linalg.cholesky(gram)).contiguous())

    def forward(self, inputs: Tensor) -> Tensor:
        return _kernel((inputs - self.centre) / self.scale, self.examples, self._lengths) @ self.coefficients


class Distance(nn.Module):
    """The log of Mahalanobis's distance from some inputs."""

    def __init__(self, centre: Tensor, scale: Tensor, whitening: Tensor) -> None:
        super().__init__()
        self.centre, self.scale, self.whitening = map(nn.Buffer, (centre, scale, whitening))

    @classmethod
    def fit(cls, inputs: Tensor, scale: Tensor) -> Self:
        centre, identity = inputs.mean(0), torch.eye(inputs.shape[1], device=inputs.device)
        lower = torch.linalg.cholesky(_bounded((inputs - centre) / scale).T.cov() + _SHRINKAGE * identity)
        return cls(centre, scale, torch.linalg.solve_triangular(lower, identity, upper=False).T.contiguous())

    def forward(self, inputs: Tensor) -> Tensor:
        return (
            (_bounded((inputs - self.centre) / self.scale) @ self.whitening).square().sum(1, keepdim=True) + 1
        ).log()


class Head(nn.Module):
    """`label_vectors` are (T, D) for the last summary; zeros unless its encoder knows the classifier's labels."""

    def __init__(
        self, scores: Regression, damage: list[Regression], oddness: list[Distance], label_vectors: Tensor
    ) -> None:
        super().__init__()
        self.scores, self.label_vectors = scores, nn.Buffer(label_vectors)
        (self.damaged_texture, self.damaged_pixels), (self.odd_texture, self.odd_pixels) = damage, oddness

    @classmethod
    def restored(cls, tensors: Mapping[str, Tensor]) -> Self:
        damage = [Regression(**within(f"damaged_{part}.", tensors)) for part in ("texture", "pixels")]
        oddness = [Distance(**within(f"odd_{part}.", tensors)) for part in ("texture", "pixels")]
        return cls(Regression(**within("scores.", tensors)), damage, oddness, tensors["label_vectors"])

    @classmethod
    def fit(cls, features: Features, damaged: Tensor, targets: Tensor, label_vectors: Tensor) -> Self:
        """`damaged` marks the rows that are damaged copies of others, whose (N, T, 2) targets they share."""
        scales = [
            each.var(0).sum().mul(len(features.summaries)).sqrt().expand(each.shape[1]) for each in features.summaries
        ]
        scores = Regression.fit(torch.cat(features.summaries, 1), torch.cat(scales) + 1e-6, targets.flatten(1))
        damage, distances = [], []
        for inputs in (features.texture, features.pixels):
            spread = inputs.std(0) + 1e-3
            damage.append(Regression.fit(inputs, spread * inputs.shape[1] ** 0.5, damaged[:, None].float() - 1))
            # The floor keeps a feature that never varies from turning rounding into oddness.
            distances.append(Distance.fit(inputs[~damaged], inputs[~damaged].std(0) + 0.1 * spread))
        return cls(scores, damage, distances, label_vectors)

    def forward(self, features: Features) -> tuple[Tensor, Tensor]:
        """(N, T, 3): the predicted targets, then the encoder's own logits. And a column for each of SIGNS."""
        signs = [
            self.damaged_texture(features.texture),
            self.damaged_pixels(features.pixels),
            self.odd_texture(features.texture),
            self.odd_pixels(features.pixels),
        ]
        predicted = self.scores(torch.cat(features.summaries, 1)).unflatten(1, (-1, 2))
        own = features.summaries[-1] @ self.label_vectors.T
        return torch.cat([predicted, own[..., None]], 2), torch.cat(signs, 1)


SIGNS = ("damaged texture", "damaged pixels", "odd texture", "odd pixels")


def _squares(rows: Tensor) -> Tensor:
    lengths: Tensor = torch.linalg.vector_norm(rows, dim=1)
    return lengths.square()


def _kernel(inputs: Tensor, examples: Tensor, their_squares: Tensor) -> Tensor:
    squares = inputs.square().sum(1, keepdim=True) + their_squares
    return torch.addmm(squares, inputs, examples.T, alpha=-2).mul_(-_GAMMA).clamp_(-30, 0).exp_()


def _bounded(deviations: Tensor) -> Tensor:
    return deviations.clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
