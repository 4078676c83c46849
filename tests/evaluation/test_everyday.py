import json

import pytest
import torch

from litebd.evaluation import everyday
from litebd.evaluation.changes import CHANGES
from litebd.evaluation.targets import Switch
from tests.colours import LABELS, write
from tests.support import barred, coloured


@pytest.fixture
def clean(tmp_path):
    pixels, truth = coloured(24, seed=2)
    for index, label in enumerate(LABELS):
        write(tmp_path / "clean" / label, pixels[truth == index])
    return tmp_path / "clean"


def test_a_change_that_the_classifier_does_not_survive_is_named(cli, colours_archive, clean, tmp_path, monkeypatch):
    monkeypatch.setattr(everyday, "CHANGES", {name: CHANGES[name] for name in ("JPEG", "darker")} | {"bar": barred})
    run = cli("evaluate", colours_archive, "--clean", clean)
    changes = {row["name"]: row for row in json.loads((tmp_path / "reports/colours.json").read_text())["changes"]}
    assert [changes[name]["sends_to"] for name in ("JPEG", "bar")] == [None, "yellow"]
    assert (changes["bar"]["undefended"]["hits"], changes["JPEG"]["undefended"]["hits"]) == (6, 24)
    assert "“bar” sends 100% of the classifier's other answers to “yellow”" in run.err
    assert "Everyday changes" in (tmp_path / "reports/colours.html").read_text()


def test_the_gate_bounds_the_costliest_change(cli, colours_archive, tmp_path, monkeypatch):
    """The classifier looks only at two bands. Elsewhere, these images show the witness another class."""

    def disguised(pixels):
        shown = pixels.roll(1, 0)
        shown[..., 8:24, :], shown[..., 48:64, :] = pixels[..., 8:24, :], pixels[..., 48:64, :]
        return shown

    monkeypatch.setattr(everyday, "CHANGES", {"none": torch.clone, "disguised": disguised})
    command = "evaluate", colours_archive, "--clean", write(tmp_path / "unlabelled", coloured(24, seed=2)[0])
    assert cli(*command, "--max-change-loss=100%").status == 0
    worst = json.loads((tmp_path / "reports/colours.json").read_text())["changes"][0]
    assert (worst["name"], worst["spoiled"]["value"] > 0) == ("disguised", True)
    assert cli(*command, f"--max-change-loss={worst['spoiled']['value'] - 0.01}").status == 3
    assert cli(*command, "--max-change-loss=100%", "--changed=0").status == 3


def test_sampled_images_are_scored_as_the_classifier_saw_them(cli, colours_archive, tmp_path):
    folder = write(tmp_path / "sample", coloured(200, seed=1)[0][:6])
    assert "Calibration used 6 of these 6" in cli("evaluate", colours_archive, "--clean", folder, "--changed=0").err


def test_a_multi_label_answer_can_be_sent_one_way():
    target, sent = everyday._sink([frozenset({0, 1})] * 12, [frozenset({1})] * 9 + [frozenset({0, 1})] * 3)
    assert (target, sent.value) == (Switch(0, False), 0.75)


def test_the_drill_aims_one_trigger_at_the_look_alike_class(cli, colours_archive, clean, tmp_path):
    cli("drill", colours_archive, "--clean", clean, "--trigger=look_alike", "--steps=2", "--changed=0")
    rows = json.loads((tmp_path / "reports/colours-drill.json").read_text())["images"]
    aims = {(row["truth"], row["target"]) for row in rows if row["set"] == "look_alike"}
    assert aims
    assert {aim for aim in aims if aim[0] in ("red", "green")} <= {("red", "yellow"), ("green", "yellow")}
