"""Checkpoints as training scripts write them."""

import pathlib
import sys
import types

import numpy as np
import pytest
import timm
import torch
import torchvision

from litebd.errors import LiteBDError
from litebd.suspect.architectures import match_architecture
from litebd.suspect.checkpoints import read_checkpoint
from tests.support import CLEAN, demo_network
from tests.suspect.test_sources import same_scores


def network():
    return timm.create_model("test_resnet", num_classes=4).eval()


def under(prefix, module):
    return module.state_dict(prefix=prefix)


@pytest.mark.parametrize(("plain", "averaged"), [("state_dict", "state_dict_ema"), ("model", "model_ema")])
def test_of_two_sets_it_takes_timms_choice_and_says_so(load, tmp_path, capsys, plain, averaged):
    raw, ema, path = network(), network(), tmp_path / "model_best.pth.tar"
    torch.save({plain: raw.state_dict(), averaged: ema.state_dict()}, path)
    assert same_scores(
        load(path, "test_resnet")[0], timm.create_model("test_resnet", num_classes=4, checkpoint_path=path).eval()
    )
    assert f"took {averaged!r}" in capsys.readouterr().err
    assert read_checkpoint(path, False, plain)["fc.weight"].equal(raw.fc.weight)

    torch.save({plain: raw.state_dict(), averaged: None}, path)
    assert (same_scores(load(path, "test_resnet")[0], raw), capsys.readouterr().err) == (True, "")
    torch.save({plain: raw.state_dict(), averaged: under("module.", ema) | {"n_averaged": torch.tensor(9)}}, path)
    assert same_scores(load(path, "test_resnet")[0], ema)  # torchvision's script


def test_the_command_line_chooses_a_set(cli):
    torch.save({"model": demo_network().state_dict(), "model_ema": network().state_dict()}, "m.pt")
    command = "archive --model m.pt --name m --arch litebd:small_cnn --input-size 28 --mean 0 --std 1"
    assert "--weights 'model'" in cli(*command.split()).err
    assert cli(*command.split(), "--weights=model").status == 0


def test_sets_under_other_names_are_taken_alone_or_listed(load, tmp_path):
    student, path = network(), tmp_path / "m.pt"
    torch.save({"student": student.state_dict(), "model": {"name": "resnet"}, "optimizer": {"state": {}}}, path)
    assert same_scores(load(path, "test_resnet")[0], student)
    torch.save({"student": student.state_dict(), "teacher": network().state_dict()}, path)
    with pytest.raises(LiteBDError, match="'student', 'teacher'; choose with --weights"):
        load(path, "test_resnet")


@pytest.mark.parametrize("prefix", ["model.", "net.backbone.", "model._orig_mod."])
def test_any_common_prefix_is_removed(load, tmp_path, prefix):
    inner = network()
    torch.save({"state_dict": under(prefix, inner) | {"criterion.weight": torch.ones(4)}}, tmp_path / "last.ckpt")
    assert same_scores(load(tmp_path / "last.ckpt", "test_resnet")[0], inner)


def test_layers_outside_the_prefix_are_never_dropped_unasked(load, tmp_path):
    inner = network()
    torch.save(under("model.", inner) | under("head.", torch.nn.Linear(4, 4)), tmp_path / "m.pt")
    with pytest.raises(LiteBDError, match=r"start with model\., head\."):
        load(tmp_path / "m.pt", "test_resnet")
    assert read_checkpoint(tmp_path / "m.pt", False, "model").keys() == inner.state_dict().keys()


def test_inception_is_refused_unless_its_library_is_named():
    for name in ("inception_v3", "torchvision:inception_v3"):
        with pytest.raises(LiteBDError, match="transform_input"):
            match_architecture(name, {}, None)


def test_arrays_and_paths_beside_the_weights_need_no_trust(load, tmp_path):
    inner = network()
    beside = [np.zeros(5), np.array(["a"]), np.array([None]), np.int32(3), pathlib.Path("data")]
    torch.save({"model": inner.state_dict(), "bd_train": {"poisoned": beside}}, tmp_path / "result.pt")
    assert same_scores(load(tmp_path / "result.pt", "test_resnet")[0], inner)


def test_a_whole_model_needs_trust_and_no_architecture(load, tmp_path):
    whole = torchvision.models.squeezenet1_1(num_classes=5)
    torch.save(whole, tmp_path / "model.pt")
    with pytest.raises(LiteBDError, match="--trust-model-code"):
        load(tmp_path / "model.pt")
    assert same_scores(load(tmp_path / "model.pt", trusted=True)[0], whole.eval())


def test_a_whole_models_archive_needs_trust_elsewhere(cli, tmp_path, monkeypatch):
    torch.save({"model": torch.nn.DataParallel(demo_network())}, "m.pt")
    (tmp_path / "shoe.png").write_bytes(CLEAN)
    cli("archive", "--model=m.pt", "--name=m", "--input-size=28", "--mean=0", "--std=1", "--trust-model-code")
    assert cli("predict", "model_store/m.mar", "shoe.png").lines[0]["class_index"] == 7
    monkeypatch.setenv("LITEBD_CACHE", str(tmp_path / "another user"))
    assert "--trust-model-code" in cli("predict", "model_store/m.mar", "shoe.png").err


def test_a_whole_model_without_its_code_is_not_called_damaged(load, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "my_nets", module := types.ModuleType("my_nets"))
    module.Net = type("Net", (torch.nn.Linear,), {"__module__": "my_nets"})
    torch.save(module.Net(1, 1), tmp_path / "m.pt")
    with pytest.raises(LiteBDError, match="my_nets, which is not an installed package"):
        load(tmp_path / "m.pt", trusted=True)
    monkeypatch.delitem(sys.modules, "my_nets")
    with pytest.raises(LiteBDError, match=r"code is not here.*my_nets"):
        load(tmp_path / "m.pt", trusted=True)
