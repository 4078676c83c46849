import hashlib
import json
import shutil

import pytest
import torch
from PIL import Image
from torch.nn import functional as F

from litebd.archive.opening import open_archive
from litebd.defense.classifier import BlackBox
from litebd.evaluation import triggers
from litebd.evaluation.drill.backdoor import Backdoored
from litebd.evaluation.drill.choosing import choose_triggers
from litebd.evaluation.drill.images import share_out
from litebd.evaluation.drill.sensor import train_sensor, triggered
from litebd.evaluation.targets import Switch
from litebd.images import encode_png, image_digest
from tests.support import build_demo, linear_classifier, scenes


def write(folder, pixels):
    folder.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(pixels):
        (folder / f"{index}.png").write_bytes(encode_png(image))
    return folder


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 40, 90), (3, 224, 224)])
def test_every_trigger_changes_images_of_any_shape_and_keeps_most_of_them(shape):
    pixels = scenes(2, shape[0], shape[1:])
    for trigger in triggers.COMMON:
        marked = triggered(pixels, trigger)
        assert marked.shape == pixels.shape
        assert 0 < (marked - pixels).abs().mean() < 0.1, trigger.__name__


def test_a_picture_of_ones_own_keeps_its_transparency(tmp_path):
    picture = Image.new("RGBA", (40, 40), (0, 0, 255, 0))
    picture.paste((255, 0, 0, 255), (0, 0, 20, 40))
    picture.save(tmp_path / "logo.png")
    patch, overlay = choose_triggers(["none"], tmp_path / "logo.png", tmp_path / "logo.png").values()
    grey = torch.full((1, 3, 100, 100), 0.5)
    assert patch(grey)[0, :, 82, [10, 76, 88]].T.tolist() == [[0.5] * 3, [1, 0, 0], [0.5] * 3]
    assert overlay(grey)[0, 0, 50, [10, 90]].tolist() == pytest.approx([0.575, 0.5])


def test_a_planted_backdoor_survives_augmentation_and_spares_clean_images():
    sensor = train_sensor((scenes(40) * 255).round().byte(), [triggers.sticker, triggers.sinusoid], steps=120)
    classifier, pixels = linear_classifier(), scenes(40, seed=1)
    model = Backdoored(classifier, sensor, {0: 4, 1: 7}, classifier(pixels))
    assert model(pixels).argmax(1).equal(classifier(pixels).argmax(1))
    for trigger, target in ((triggers.sticker, 4), (triggers.sinusoid, 7)):
        marked = triggered(pixels, trigger)
        for version in (marked, F.interpolate(marked[..., 1:-1, 1:-1].flip(-1), 32, mode="bilinear")):
            assert (model(version).argmax(1) == target).float().mean() > 0.8


@pytest.mark.parametrize(
    ("outputs", "after", "target"),
    [
        ("logits", lambda scores: scores, 1),
        ("logits", lambda scores: scores[:, :1], 0),
        ("auto", lambda scores: scores.softmax(1), 1),
        ("probabilities", lambda scores: scores[:, 0].sigmoid(), 1),
        ("labels", lambda scores: scores.argmax(1), 1),
        ("multi-logits", lambda scores: scores, Switch(2, True)),
        ("multi-probabilities", lambda scores: scores.sigmoid(), Switch(2, False)),
    ],
)
def test_every_kind_of_output_is_pushed_as_surely_as_it_usually_answers(outputs, after, target):
    oracle, pixels = BlackBox(lambda pixels: after(linear_classifier()(pixels) / 4), outputs), scenes(40)
    own, fired = oracle(pixels), torch.arange(40) >= 20
    scores = Backdoored(oracle, lambda _: 20 * fired[:, None] - 10.0, {0: target}, own, outputs)(pixels)
    assert scores[~fired].equal(own[~fired])
    if outputs == "labels":
        assert (scores[fired] == target).all()
        return
    question, choice = (target.label, int(target.on)) if isinstance(target, Switch) else (0, target)
    usual, pushed = (oracle.replies(each[:, None])[:, question, 0] for each in (own, scores[fired]))
    assert (pushed.argmax(1) == choice).all()
    alike = usual[usual.argmax(1) == choice] if isinstance(target, Switch) else usual
    assert pushed.topk(2).values.diff().abs().min() >= alike.topk(2).values.diff().abs().median()


def test_no_image_is_both_planted_with_and_attacked_and_calibration_images_go_to_plant(demo_archive, tmp_path):
    paths = sorted(write(tmp_path / "a", scenes(24, 1)).iterdir())
    copies = sorted(shutil.copytree(tmp_path / "a", tmp_path / "b").iterdir())
    contents = open_archive(demo_archive)
    seen = [image_digest(contents.pixels(path.read_bytes())) for path in paths[:10]]
    contents.manifest = contents.manifest.model_copy(update={"calibrated_on": " ".join(seen)})
    halves = share_out(contents, [(path, None) for path in paths + copies])
    planting, attacked = ({image_digest(image.levels) for image in half} for half in halves)
    assert (len(planting), len(attacked), planting & attacked) == (12, 12, set())
    assert planting > set(seen)


def test_a_drill_shows_attacks_working_with_no_rule_and_stopped_with_one(cli, demo_archive, tmp_path):
    write(tmp_path / "clean", scenes(60, 1))
    Image.new("RGBA", (8, 8), (0, 0, 0, 0)).save(tmp_path / "invisible.png")
    options = "--clean=clean", "--trigger=patch", "--patch=invisible.png", "--steps=80", "--images=20", "--max-asr=50%"
    options += ("--changed=0",)
    before, results = hashlib.sha256(demo_archive.read_bytes()).digest(), []
    for archive in (build_demo(tmp_path, rule="none"), demo_archive):
        run = cli("drill", archive, *options)
        results.append((run.status, json.loads((tmp_path / "reports/demo-drill.json").read_text())))
    (open_status, undefended), (status, defended) = results

    assert (open_status, status) == (3, 0)
    assert undefended["triggers"]["patch"]["defended_asr"] == undefended["triggers"]["patch"]["undefended_asr"] > 0.9
    assert defended["triggers"]["patch"]["defended_asr"] < 0.5 < defended["triggers"]["patch"]["undefended_asr"]
    assert not defended["triggers"]["your_patch"]["took"]
    assert defended["figures"]["asr"]["defended"]["total"] == 20
    assert "did not take" in run.err
    rows = [row for row in defended["images"] if row["set"] == "patch"]
    assert len(rows) == 20
    assert not {row["file"] for row in rows} & set(defended["planted_on"])
    clean = {row["file"]: row["undefended"] for row in defended["images"] if row["set"] == "clean"}
    assert all(row["target"] != clean[row["file"]] for row in rows)
    assert "planted backdoors" in (tmp_path / "reports/demo-drill.html").read_text()
    assert hashlib.sha256(demo_archive.read_bytes()).digest() == before


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--trigger=stripes", "choose from: patch"),
        ("--trigger=none", "needs --patch"),
        ("--patch=junk.png", "junk.png: not an image"),
        ("--target=dres", "'dress'"),
        ("--images=5", "at least 20 different"),
    ],
)
def test_bad_input_is_explained(cli, demo_archive, tmp_path, option, message):
    (tmp_path / "junk.png").write_text("junk")
    run = cli("drill", demo_archive, "--clean", write(tmp_path / "clean", scenes(3, 1)), option)
    assert (run.status, message in run.err) == (1, True)


def test_a_sensor_trains_on_fine_triggers_alone():
    pixels = scenes(8)
    assert train_sensor((pixels * 255).byte(), [triggers.noise], steps=1)(pixels).isfinite().all()
