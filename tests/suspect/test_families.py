"""A model's input and scores are its own library's, or the build refuses. The weights are random."""

import json

import pytest
import timm
import torch
import transformers
from safetensors.torch import save_file
from timm.models._hub import save_for_hf

from litebd.errors import LiteBDError
from litebd.images import to_tensor
from litebd.suspect import hubs
from litebd.suspect.sources import Source, stage
from tests.support import photo

pytestmark = pytest.mark.filterwarnings("ignore")
IMAGES = [photo(size, seed) for seed, size in enumerate([(500, 375), (131, 389), (60, 61), (1023, 500)])]
TINY_VIT = {"patch_size": 16, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
TINY_SWIN = {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1]}


@torch.no_grad()
def assert_same(loaded, transform, network):
    classifier, preprocessing, _ = loaded
    pixels = torch.stack([to_tensor(preprocessing(image)) for image in IMAGES]) / 255
    expected = torch.stack([transform(image) for image in IMAGES])
    torch.testing.assert_close(classifier.normalised(pixels), expected, atol=2e-4, rtol=1e-4)
    torch.testing.assert_close(classifier(pixels), network(expected), atol=2e-3, rtol=2e-3)


def save_timm(folder, name, **published):
    save_for_hf(timm.create_model(name, num_classes=3), folder, safe_serialization=True)
    config = json.loads((folder / "config.json").read_text())
    config["pretrained_cfg"] |= published
    (folder / "config.json").write_text(json.dumps(config))


def assert_equals_timm(load, name, ours):
    network = timm.create_model(name, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    assert_same(loaded := load(ours, flags={}), transform, network)
    return loaded


def assert_equals_transformers(load, folder, config, processor):
    config.architectures = []  # some families have two classifiers, and look here to choose
    network = transformers.AutoModelForImageClassification.from_config(config).eval()
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    assert_same(
        load(folder, flags={}),
        lambda image: processor(image, return_tensors="pt")["pixel_values"][0],
        lambda inputs: network(inputs)[0],
    )


@pytest.mark.parametrize(
    "published",
    [
        {"input_size": [3, 64, 32]},
        {"input_size": [3, 64, 64], "crop_pct": 1.15},
        {"input_size": [3, 45, 64], "crop_pct": 1.15, "crop_mode": "squash"},
        {"input_size": [3, 64, 48], "crop_mode": "border"},
    ],
)
def test_timms_ways_to_crop(load, tmp_path, published):
    save_timm(tmp_path, "test_resnet", label_names=["cat", "dog", "fox"], **published)
    assert assert_equals_timm(load, f"local-dir:{tmp_path}", tmp_path)[2] == ["cat", "dog", "fox"]


@torch.no_grad()
def test_weights_in_an_older_layout_load_as_in_timm(load, tmp_path):
    network = timm.create_model("test_convnext", num_classes=3).eval()
    weights = {
        name.replace("head.fc", "head").replace("head.norm", "norm"): v for name, v in network.state_dict().items()
    }
    save_timm(tmp_path, "test_convnext", input_size=[3, 64, 64])
    save_file(weights, tmp_path / "model.safetensors")
    assert_equals_timm(load, f"local-dir:{tmp_path}", tmp_path)
    pixels = torch.rand(2, 3, 32, 32)
    assert load(tmp_path / "model.safetensors", "test_convnext")[0](pixels).allclose(network(pixels), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Levit", {}),
        ("PPLCNet", {}),
        ("MobileViT", {}),
        ("PoolFormer", {}),
        ("EfficientNet", {"resample": 0, "rescale_offset": True, "rescale_factor": 1 / 127.5}),
        ("ConvNext", {"size": {"shortest_edge": 384}}),
        ("ViT", {"resample": 1, "do_rescale": False}),
    ],
)
def test_transformers_processors(load, tmp_path, name, options):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    assert_equals_transformers(load, tmp_path, config, getattr(transformers, f"{name}ImageProcessor")(**options))


def test_a_processor_that_cannot_be_reproduced_is_refused(load, tmp_path):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    with pytest.raises(LiteBDError, match="cannot reproduce"):
        assert_equals_transformers(load, tmp_path, config, transformers.ViTImageProcessor(size={"shortest_edge": 32}))


def test_a_revision_is_fetched_and_its_commit_recorded(tmp_path, monkeypatch):
    save_timm(snapshot := tmp_path / "c0ffee", "test_resnet")
    revisions = {"v2": snapshot, "c0ffee": snapshot}
    monkeypatch.setattr(hubs.huggingface_hub, "hf_hub_download", lambda _, name, revision: revisions[revision] / name)
    monkeypatch.setattr(hubs.huggingface_hub, "snapshot_download", lambda _, revision, **__: revisions[revision])
    assert stage(Source("someone/model@v2"), tmp_path).origin == "someone/model@c0ffee"


@pytest.mark.hub
@pytest.mark.parametrize(
    "name",
    [
        *("swin_tiny_patch4_window7_224", "swinv2_tiny_window8_256", "beit_base_patch16_224", "levit_128s"),
        *("tiny_vit_5m_224", "efficientvit_b0", "efficientvit_m0", "volo_d1_224", "convnext_atto", "mobilevit_xxs"),
        *("mobilenetv3_rw", "tf_efficientnet_b0", "deit_tiny_distilled_patch16_224", "regnety_002"),
    ],
)
def test_timm_families(load, tmp_path, name):
    save_timm(tmp_path, name, **{"crop_pct": 1.15} if "volo" in name else {})
    assert_equals_timm(load, f"local-dir:{tmp_path}", tmp_path)


@pytest.mark.hub
@pytest.mark.parametrize(
    ("family", "processor", "sizes"),
    [
        ("ViT", "ViT", TINY_VIT),
        ("DeiT", "DeiT", TINY_VIT),
        ("Beit", "Beit", TINY_VIT),
        ("Dinov2", "Bit", TINY_VIT),
        ("Swin", "ViT", TINY_SWIN),
        ("Swinv2", "ViT", TINY_SWIN),
        ("Levit", "Levit", {"depths": [1, 1, 1]}),
        ("PPLCNet", "PPLCNet", {}),
        ("MobileViT", "MobileViT", {}),
        ("MobileNetV2", "MobileNetV2", {}),
        ("ConvNext", "ConvNext", {"depths": [1, 1, 1, 1], "hidden_sizes": [8, 8, 8, 8]}),
        ("PoolFormer", "PoolFormer", {"depths": [1, 1, 1, 1]}),
        ("Segformer", "Segformer", {"depths": [1, 1, 1, 1]}),
        ("CLIP", "CLIP", {"vision_config": TINY_VIT}),
        ("Siglip", "Siglip", {"vision_config": TINY_VIT}),
    ],
)
def test_transformers_families(load, tmp_path, family, processor, sizes):
    config = getattr(transformers, f"{family}Config")(**sizes)
    assert_equals_transformers(load, tmp_path, config, getattr(transformers, f"{processor}ImageProcessor")())


@pytest.mark.hub
def test_a_published_model_in_an_older_layout(load):
    name = "timm/swin_tiny_patch4_window7_224.ms_in1k"
    assert len(assert_equals_timm(load, f"hf-hub:{name}", f"{name}@main")[2]) == 1000
