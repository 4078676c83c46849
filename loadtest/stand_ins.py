"""Networks and photos for a machine that can fetch none.

The networks have their real shapes and random weights, which take as long. A photo's class is its colour, which even
they can tell, so the witness is at its best and clears as many images as it ever may. A small image meets the screens
anyway, and the one that drops colour sends it on to every probe.
"""

from pathlib import Path
from typing import Any

import timm
import torch
from timm.models._hub import save_for_hf
from torch import Tensor

from litebd.defense.witness.encoders import AUTO
from litebd.images import to_image
from litebd.speedups.samples import sample_images

_COLOURS = ((0.7, 0.3, 0.3), (0.3, 0.7, 0.3), (0.3, 0.3, 0.7), (0.7, 0.7, 0.2))
_EXAMPLES = 48


def _photos(count: int, side: int) -> tuple[Tensor, Tensor]:
    labels = torch.arange(count) % len(_COLOURS)
    clouds = sample_images(count, 3, (side, side)) / 255 - 0.5
    return (torch.tensor(_COLOURS)[labels, :, None, None] + 0.4 * clouds).clamp(0, 1), labels


def write_photos(folder: Path, side: int, count: int) -> None:
    """`count` each, in train/ and test/."""
    for index, pixels in enumerate(_photos(2 * count, side)[0]):
        (split := folder / ("train" if index < count else "test")).mkdir(parents=True, exist_ok=True)
        to_image(pixels).save(split / f"{index:04}.png")


@torch.no_grad()
def write_classifier(folder: Path, architecture: str, side: int, witness: str | None) -> list[str]:
    """Its last layer is fitted to the colours. Returns its options; the default witness has random weights."""
    torch.manual_seed(0)
    config = {"input_size": (3, side, side), "crop_pct": 1.0, "mean": (0, 0, 0), "std": (1, 1, 1)}
    network: Any = timm.create_model(architecture, num_classes=len(_COLOURS), pretrained_cfg_overlay=config).eval()
    pixels, labels = _photos(_EXAMPLES, side)
    features = network.forward_head(network.forward_features(pixels), pre_logits=True)
    means = torch.stack([features[labels == label].mean(0) for label in range(len(_COLOURS))])
    weights = 8 * torch.linalg.pinv((means - means.mean(0)).double(), rtol=1e-4).T.float()
    network.get_classifier().load_state_dict({"weight": weights, "bias": -weights @ means.mean(0)})
    save_for_hf(network, str(folder / "classifier"), safe_serialization=True)

    if witness is None:
        encoders = [folder / name.removeprefix("timm/").partition("@")[0] for name in AUTO]
        for encoder in encoders:
            save_for_hf(timm.create_model(encoder.name), str(encoder), safe_serialization=True)
        witness = ",".join(map(str, encoders))
    return ["--model", str(folder / "classifier"), "--set", f"witness={witness}"]
