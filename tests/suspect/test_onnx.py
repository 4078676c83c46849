"""ONNX as exporters write it."""

from unittest.mock import Mock

import onnx
import onnxruntime
import pytest
import torch
import transformers
from torch import nn

from litebd.errors import LiteBDError
from litebd.suspect import onnx_models
from tests.support import CLEAN, demo_network, sample_pixels

pytestmark = pytest.mark.filterwarnings("ignore")
UNIT = {"mean": (0,), "std": (1,)}


class Wrapped(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.network, self.before, self.after = demo_network(), before, after

    def forward(self, images):
        return self.after(self.network(self.before(images)))


def export(path, before=lambda x: x, after=lambda y: y, example=None, names=None, dynamic=True):
    example = torch.zeros(2, 1, 28, 28) if example is None else example
    options = {"input_names": ["x"], "output_names": names, "dynamic_axes": {"x": {0: "n"}} if dynamic else None}
    torch.onnx.export(Wrapped(before, after).eval(), (example,), path, dynamo=False, **options)
    return path


def with_embedding(logits):
    return logits.repeat(1, 5).flip(1), logits


@torch.no_grad()
@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({}, UNIT),
        ({"after": lambda y: y[:, :, None, None]}, UNIT),
        ({"after": with_embedding, "names": ["embedding", "logits"]}, UNIT),
        ({"after": lambda y: (y.view(-1, 2, 5), y)}, UNIT),
        ({"before": lambda x: x.float() / 255, "example": torch.zeros(2, 1, 28, 28, dtype=torch.uint8)}, {}),
        ({"before": lambda x: x.permute(0, 3, 1, 2), "example": torch.zeros(2, 28, 28, 1)}, UNIT),
        ({"after": lambda y: y[0], "example": torch.zeros(1, 1, 28, 28), "dynamic": False}, UNIT),
        ({"example": torch.zeros(4, 1, 28, 28), "dynamic": False}, UNIT),
    ],
    ids=["plain", "NxCx1x1", "named", "one row", "uint8", "channels last", "batch of 1", "batch of 4"],
)
def test_it_gives_the_networks_scores(load, tmp_path, options, flags):
    classifier = load(export(tmp_path / "m.onnx", **options), flags=flags)[0]
    torch.testing.assert_close(classifier(sample_pixels()), demo_network()(sample_pixels()), atol=1e-3, rtol=0)


def test_unclear_outputs_are_listed_and_chosen(cli, tmp_path):
    export(tmp_path / "m.onnx", after=with_embedding, names=["a", "b"])
    (tmp_path / "sneaker.png").write_bytes(CLEAN)
    command = ("archive", "--model=m.onnx", "--name=m", "--mean=0", "--std=1")
    assert "'a' [N, 50], 'b' [N, 10]; choose the one that holds its scores with --output" in cli(*command).err
    built = cli(*command, "--output=b")
    assert "10 classes, from logits" in built.out
    assert "--set outputs=multi-logits" in built.err
    assert cli("predict", "model_store/m.mar", "sneaker.png").lines[0]["class_index"] == 7


def test_a_uint8_input_is_not_normalised(load, tmp_path):
    export(tmp_path / "m.onnx", lambda x: x.float(), example=torch.zeros(2, 1, 28, 28, dtype=torch.uint8))
    with pytest.raises(LiteBDError, match="uint8"):
        load(tmp_path / "m.onnx", flags={"mean": (0.5,), "std": (0.5,)})


def test_an_exported_transformers_folder_keeps_its_processor_and_labels(load, tmp_path):
    export(tmp_path / "model.onnx")
    transformers.ViTConfig(num_channels=1, id2label=dict(enumerate("abcdefghij"))).save_pretrained(tmp_path)
    transformers.ViTImageProcessor(size=28, image_mean=[0.25], image_std=[0.5]).save_pretrained(tmp_path)
    _, inputs, labels = load(tmp_path, flags={})
    assert (inputs.mean, inputs.std, labels[-1]) == ((0.25,), (0.5,), "j")


@pytest.mark.parametrize(
    ("names", "expected"), [(str(dict(enumerate("abcdefghij"))), list("abcdefghij")), ("see the card", None)]
)
def test_names_come_from_the_metadata(load, tmp_path, capsys, names, expected):
    model = onnx.load(export(tmp_path / "best.onnx"))
    onnx.helper.set_model_props(model, {"task": "classify", "names": names})
    onnx.save(model, tmp_path / "best.onnx")
    assert load(tmp_path / "best.onnx", flags=UNIT)[2] == expected
    assert ("--labels" in capsys.readouterr().err) == (expected is None)


def test_external_weights_are_read_through_the_hubs_links_and_no_others(load, tmp_path):
    model, (blobs, snapshot) = onnx.load(export(tmp_path / "m.onnx")), (tmp_path / "blobs", tmp_path / "snapshot")
    for folder in (blobs, snapshot):
        folder.mkdir()
    onnx.save(model, snapshot / "model.onnx", save_as_external_data=True, location="model.onnx_data")
    for index, path in enumerate(sorted(snapshot.iterdir())):
        path.rename(blobs / str(index))
        path.symlink_to(f"../blobs/{index}")
    assert load(snapshot / "model.onnx", flags=UNIT)[0](sample_pixels()[:2]).argmax(1).tolist() == [7, 1]
    path.unlink()
    path.symlink_to((blobs / "1").rename(tmp_path / "private"))
    with pytest.raises(LiteBDError, match="not a file beside it"):
        load(snapshot / "model.onnx", flags=UNIT)


@pytest.mark.parametrize("loads", [True, False])
def test_on_a_gpu_it_asks_for_full_precision_and_reports_a_fall_back(monkeypatch, tmp_path, caplog, loads):
    providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    made = Mock(return_value=Mock(get_providers=lambda: providers[not loads :]))
    monkeypatch.setattr(onnxruntime, "InferenceSession", made)
    onnx_models._session(tmp_path / "m.onnx", torch.device("cuda", 1))
    assert made.call_args.args[2][0][1] == {"device_id": 1, "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
    assert ("runs on the CPU" in caplog.text) == (not loads)
