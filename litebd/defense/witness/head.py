"""The small part of the witness that is fitted to one classifier's images, in closed form."""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor, nn

from litebd.defense.witness.encoders import Features, within

# An image is damaged if it is like the damaged copies, odd if it is far from the calibration images, and strange if it
# is far from their everyday changes too. The last is a trained encoder's. Any that a witness lacks is 0.
SIGNS = (
    "damaged texture",
    "damaged pixels",
    "odd texture",
    "odd pixels",
    "strange texture",
    "strange pixels",
    "damaged scene",
)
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
    """`label_vectors` are (T, D) for the last summary; zeros unless its encoder knows the classifier's labels.

    `signs` are named as the first few of SIGNS.
    """

    def __init__(self, scores: Regression, signs: Mapping[str, nn.Module], label_vectors: Tensor) -> None:
        super().__init__()
        self.scores, self.label_vectors = scores, nn.Buffer(label_vectors)
        self._names = [name.replace(" ", "_") for name in SIGNS if name in signs]
        for name in self._names:
            self.add_module(name, signs[name.replace("_", " ")])

    @classmethod
    def restored(cls, tensors: Mapping[str, Tensor]) -> Self:
        parts = {name: within(f"{name.replace(' ', '_')}.", tensors) for name in SIGNS}
        signs = {
            name: (Distance if "whitening" in part else Regression)(**part) for name, part in parts.items() if part
        }
        return cls(Regression(**within("scores.", tensors)), signs, tensors["label_vectors"])

    @classmethod
    def fit(cls, features: Features, copied: Tensor, damaged: Tensor, targets: Tensor, label_vectors: Tensor) -> Self:
        """A row that is `copied` from another shares its (N, T, 2) targets. If not `damaged`, it is clean too."""
        scales = [
            each.var(0).sum().mul(len(features.summaries)).sqrt().expand(each.shape[1]) for each in features.summaries
        ]
        scores = Regression.fit(torch.cat(features.summaries, 1), torch.cat(scales) + 1e-6, targets.flatten(1))
        signs: dict[str, nn.Module] = {}
        for part, inputs in (("texture", features.texture), ("pixels", features.pixels)):
            spread = inputs.std(0) + 1e-3
            signs[f"damaged {part}"] = Regression.fit(
                inputs, spread * inputs.shape[1] ** 0.5, damaged[:, None].float() - 1
            )
            for kind, usual in (("odd", inputs[~copied]), ("strange", inputs[~damaged])):
                # The floor keeps a feature that never varies from turning rounding into oddness.
                signs[f"{kind} {part}"] = Distance.fit(usual, usual.std(0) + 0.1 * spread)
        return cls(scores, signs, label_vectors)

    def forward(self, features: Features) -> tuple[Tensor, Tensor]:
        """(N, T, 3): the predicted targets, then the encoder's own logits. And a column for each of its signs."""
        signs = [getattr(self, name)(getattr(features, name.partition("_")[2])) for name in self._names]
        predicted = self.scores(torch.cat(features.summaries, 1)).unflatten(1, (-1, 2))
        own = features.summaries[-1] @ self.label_vectors.T
        return torch.cat([predicted, own[..., None]], 2), torch.cat(signs, 1)


def with_trained(predicted: Tensor, signs: Tensor, trained: Tensor | None) -> tuple[Tensor, Tensor]:
    """A head's outputs, with those of a trained encoder beside them."""
    if trained is None:
        return predicted, signs
    return torch.cat([predicted, trained[:, :-1, None]], 2), torch.cat([signs, trained[:, -1:]], 1)


def _squares(rows: Tensor) -> Tensor:
    lengths: Tensor = torch.linalg.vector_norm(rows, dim=1)
    return lengths.square()


def _kernel(inputs: Tensor, examples: Tensor, their_squares: Tensor) -> Tensor:
    squares = inputs.square().sum(1, keepdim=True) + their_squares
    return torch.addmm(squares, inputs, examples.T, alpha=-2).mul_(-_GAMMA).clamp_(-30, 0).exp_()


def _bounded(deviations: Tensor) -> Tensor:
    return deviations.clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
