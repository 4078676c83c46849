"""Labelled images for the lab, cut into splits that never overlap."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageOps
from timm.data.imagenet_info import ImageNetInfo
from torch import Tensor
from torchvision import datasets

from litebd.errors import LiteBDError
from litebd.files import atomic
from litebd.images import decode, find_images, is_hidden, to_tensor
from litebd.progress import progress

PHOTOS = "photos"


@dataclass(frozen=True)
class Split:
    pixels: Tensor  # (N, C, H, W) uint8
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: slice | Tensor) -> Split:
        return Split(self.pixels[index], self.labels[index])


Images = tuple[Split, Tensor | None]  # with each one's target, if they are triggered


@dataclass(frozen=True)
class Dataset:
    """The test images are shuffled once, then cut into calibration, tuning and report splits."""

    name: str
    classes: int
    train: Split
    calibration: Split
    tuning: Split
    report: Split


def imagenet_labels() -> list[str]:
    return list(ImageNetInfo().label_descriptions())


def load_dataset(name: str, folder: Path | None, cache: Path) -> Dataset:
    """Read `folder/name/{train,test}/CLASS/*`, or without a folder torchvision's download.

    `photos` is ImageNet at 224 pixels: each file's name starts with its class index, and every test
    photo is reported.
    """
    stored = cache / f"{name}.pt"
    if not stored.exists():
        splits = [read_split(name, split, folder, cache) for split in ("train", "test")]
        with atomic(stored) as partial:
            torch.save([(split.pixels, split.labels) for split in splits], partial)
    train, test = (Split(*tensors) for tensors in torch.load(stored))
    test = test[torch.randperm(len(test), generator=torch.Generator().manual_seed(0))]
    if name == PHOTOS:
        return Dataset(name, 1000, train, test[:0], train, test)
    tuning, report = len(test) * 15 // 100, len(test) * 45 // 100
    return Dataset(name, int(train.labels.max()) + 1, train, test[:tuning], test[tuning:report], test[report:])


def read_split(name: str, split: str, folder: Path | None, cache: Path, side: int = 32) -> Split:
    if folder is None:
        samples = _download(name, split, cache)
    else:
        samples = ((decode(path.read_bytes()), label) for path, label in _labelled_files(folder / name, split))
    pixels, labels = [], []
    for image, label in progress(samples, f"{name}/{split}"):
        pixels.append(to_tensor(_fit(name, image, side)))
        labels.append(label)
    return Split(torch.stack(pixels), torch.tensor(labels))


def _labelled_files(root: Path, split: str) -> list[tuple[Path, int]]:
    paths = find_images([root / split])
    if root.name == PHOTOS:
        return [(path, int(path.stem.split("_")[0])) for path in paths]
    classes = sorted(path.name for path in (root / "train").iterdir() if path.is_dir() and not is_hidden(path))
    if strays := [path for path in paths if path.parent.name not in classes]:
        raise LiteBDError(f"{strays[0]} is not in a folder named after one of the classes in {root / 'train'}")
    return [(path, classes.index(path.parent.name)) for path in paths]


def _download(name: str, split: str, cache: Path) -> Any:
    if name == "gtsrb":
        return datasets.GTSRB(cache, split, download=True)
    if source := {"cifar10": datasets.CIFAR10, "fashion-mnist": datasets.FashionMNIST}.get(name):
        return source(cache, train=split == "train", download=True)
    raise LiteBDError(f"{name} cannot be downloaded; pass --data with a folder that holds {name}/train and {name}/test")


def _fit(name: str, image: Image.Image, side: int) -> Image.Image:
    if name == PHOTOS:
        return ImageOps.crop(ImageOps.fit(image, (256, 256)), 16)
    return image.convert("L" if name == "fashion-mnist" else "RGB").resize((side, side), Image.Resampling.BILINEAR)
