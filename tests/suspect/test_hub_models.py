"""Published models under `rule: none` against their own libraries. Set LITEBD_PHOTOS to use real photos."""

import os
from pathlib import Path

import pytest
import timm
import torch
import transformers
from PIL import Image

from litebd.images import find_images
from tests.support import photo

pytestmark = pytest.mark.hub


def timm_reference(name):
    network = timm.create_model(name.removeprefix("timm/"), pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    return lambda image: network(transform(image)[None])


def transformers_reference(name):
    network = transformers.AutoModelForImageClassification.from_pretrained(name).eval()
    prepare = transformers.AutoImageProcessor.from_pretrained(name)
    return lambda image: network(**prepare(image, return_tensors="pt")).logits


@torch.no_grad()
@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "google/vit-base-patch16-224", "microsoft/resnet-50"])
def test_answers_equal_the_librarys(cli, tmp_path, name):
    photo((400, 300)).save(tmp_path / "made.png")
    paths = find_images([Path(os.environ.get("LITEBD_PHOTOS", tmp_path))])[:12]
    assert cli("archive", "--model", name, "--name", "m", "--set", "rule=none").status == 0
    reference = (timm_reference if name.startswith("timm/") else transformers_reference)(name)
    for path, answer in zip(paths, cli("predict", "model_store/m.mar", *paths).lines, strict=True):
        top = reference(Image.open(path).convert("RGB"))[0].softmax(0).topk(5)
        assert answer["class_index"] == top.indices[0]
        assert list(answer["probabilities"].values()) == pytest.approx(top.values.tolist(), abs=1e-3)
