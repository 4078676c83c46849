"""Every format gives the scores of the network that it was saved from, and none runs code untrusted."""

import argparse
import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from safetensors.torch import save_file
from torch import nn

from litebd.errors import LiteBDError
from litebd.images import to_tensor
from tests.support import PLAIN, photo, save_script, scenes

pytestmark = pytest.mark.filterwarnings("ignore")
MODEL_PY = """
from torch import nn
from parts.widths import WIDTH

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(3, WIDTH, 4, 4), nn.Linear(WIDTH * 64, 6)

    def forward(self, x):
        return self.head(self.conv(x).view(x.size(0), -1))
"""


def small(channels=3):
    return nn.Sequential(nn.Conv2d(channels, 4, 4, 4), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(256, 6)).eval()


def same_scores(classifier, network, channels=3, tolerance=1e-4):
    pixels = scenes(5, channels)
    with torch.no_grad():
        return torch.allclose(classifier(pixels), network(pixels), atol=tolerance)


@pytest.mark.parametrize(
    ("wrapper", "prefix"),
    [(None, ""), ("state_dict", "module."), ("model", "_orig_mod."), ("net", "module._orig_mod.")],
)
def test_checkpoints_as_people_save_them(load, tmp_path, wrapper, prefix):
    network = timm.create_model("test_resnet", num_classes=7, in_chans=1).half().eval()
    weights = {prefix + name: value for name, value in network.state_dict().items()}
    extras = {"epoch": 3, "args": argparse.Namespace(lr=0.1), "best": np.float64(0.9)}
    torch.save({wrapper: weights, **extras} if wrapper else weights, tmp_path / "best.pth")
    assert same_scores(load(tmp_path / "best.pth", "test_resnet")[0], network.float(), channels=1)


def test_safetensors_of_a_torchvision_architecture(load, tmp_path):
    network = torchvision.models.squeezenet1_1(num_classes=4).eval()
    save_file(network.state_dict(), tmp_path / "w.safetensors")
    assert same_scores(load(tmp_path / "w.safetensors", "squeezenet1_1")[0], network)
    for architecture, message in (("test_resnet", "do not fit"), ("resnet81", "did you mean"), (None, "--arch")):
        with pytest.raises(LiteBDError, match=message):
            load(tmp_path / "w.safetensors", architecture)


def test_programs_need_trust(load, tmp_path):
    network = small(channels=1)
    save_script(network, tmp_path / "m.pt")
    program = torch.export.export(network, (scenes(2, 1),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    torch.export.save(program, tmp_path / "m.pt2")
    for name in ("m.pt", "m.pt2"):
        with pytest.raises(LiteBDError, match=r"safetensors.*--trust-model-code"):
            load(tmp_path / name)
        assert same_scores(load(tmp_path / name, trusted=True)[0], network, channels=1)


def test_a_model_file_alone_and_inside_a_torchserve_archive(load, tmp_path):
    (tmp_path / "model.py").write_text(MODEL_PY)
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/widths.py").write_text("WIDTH = 4")
    network = nn.Sequential()
    network.conv, network.flat, network.head = nn.Conv2d(3, 4, 4, 4), nn.Flatten(), nn.Linear(256, 6)
    torch.save(network.state_dict(), tmp_path / "w.pth")
    with zipfile.ZipFile(tmp_path / "old.mar", "w") as archive:
        manifest = {"model": {"serializedFile": "w.pth", "modelFile": "model.py", "handler": "custom.py"}}
        archive.writestr("MAR-INF/MANIFEST.json", json.dumps(manifest))
        for name in ("model.py", "parts/widths.py", "w.pth"):
            archive.write(tmp_path / name, name)
    search_path = list(sys.path)
    for source in ((tmp_path / "w.pth", str(tmp_path / "model.py")), (tmp_path,), (tmp_path / "old.mar",)):
        with pytest.raises(LiteBDError, match="--trust-model-code"):
            load(*source)
        assert same_scores(load(*source, trusted=True)[0], network)
    assert sys.path == search_path
    with pytest.raises(LiteBDError, match="--input-size, --mean, --std"):  # its handler is not the stock one
        load(tmp_path / "old.mar", trusted=True, flags={})


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_an_untrusted_pickle_does_not_run(load, tmp_path):
    torch.save({"state_dict": Touches(tmp_path / "ran")}, tmp_path / "m.pth")
    with pytest.raises(LiteBDError, match="--trust-model-code"):
        load(tmp_path / "m.pth", "resnet18")
    assert not (tmp_path / "ran").exists()


def test_mistakes_show_at_build_time(load, tmp_path):
    torch.export.save(torch.export.export(small(), (scenes(2),)), tmp_path / "fixed.pt2")
    save_script(small(), tmp_path / "m.pt")
    (tmp_path / "junk.pt").write_text("junk")
    for name, flags, message in (
        ("fixed.pt2", PLAIN, "fixed batch size"),
        ("m.pt", PLAIN | {"size": (48, 48)}, "--input-size"),
        ("m.pt", {"size": (32, 32)}, "--mean, --std"),
        ("m.pt", PLAIN | {"resize": 30}, "--resize"),
        ("junk.pt", PLAIN, "not a model file"),
        ("absent.pt", PLAIN, "does not exist"),
    ):
        with pytest.raises(LiteBDError, match=message):
            load(tmp_path / name, trusted=True, flags=flags)


@torch.no_grad()
def probabilities(loaded, image):
    classifier, preprocessing, _ = loaded
    return classifier(to_tensor(preprocessing(image))[None] / 255).softmax(1)


@torch.no_grad()
def test_a_timm_folder_equals_timm(load, tmp_path):
    network = timm.create_model("test_resnet", num_classes=3).eval()
    timm.models._hub.save_for_hf(
        network, tmp_path, model_config={"label_names": ["a", "b", "c"]}, safe_serialization=True
    )
    loaded = load(tmp_path, flags={})
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    for image in (photo((301, 200)), photo((97, 400))):
        assert (to_tensor(loaded[1](image)) / 255).allclose(
            transform.transforms[-2](transform.transforms[1](transform.transforms[0](image)))
        )
        torch.testing.assert_close(
            probabilities(loaded, image), network(transform(image)[None]).softmax(1), atol=1e-4, rtol=0
        )
    assert loaded[2] == ["a", "b", "c"]


@torch.no_grad()
@pytest.mark.parametrize(
    ("processor", "options"),
    [
        ("ViTImageProcessor", {"size": {"height": 32, "width": 32}}),
        ("ConvNextImageProcessor", {"size": {"shortest_edge": 32}, "crop_pct": 0.875}),
        ("BitImageProcessor", {"size": {"shortest_edge": 39}, "crop_size": {"height": 32, "width": 32}}),
    ],
)
def test_a_transformers_folder_equals_transformers(load, tmp_path, processor, options):
    sizes = {"image_size": 32, "patch_size": 8, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ViTConfig(**sizes, intermediate_size=16, id2label={0: "a", 1: "b"}, initializer_range=0.1)
    network, prepare = (
        transformers.ViTForImageClassification(config).eval(),
        getattr(transformers, processor)(**options),
    )
    network.save_pretrained(tmp_path)
    prepare.save_pretrained(tmp_path)
    bars = transformers.logging.is_progress_bar_enabled()
    loaded, image = load(tmp_path, flags={}), photo((101, 60))
    expected = network(**prepare(image, return_tensors="pt")).logits.softmax(1)
    torch.testing.assert_close(probabilities(loaded, image), expected, atol=1e-5, rtol=0)
    assert loaded[2] == ["a", "b"]
    assert transformers.logging.is_progress_bar_enabled() == bars

    (tmp_path / "config.json").write_text(json.dumps(config.to_dict() | {"auto_map": {"AutoConfig": "own.Config"}}))
    with pytest.raises(LiteBDError, match="--trust-model-code"):
        load(tmp_path, flags={})
