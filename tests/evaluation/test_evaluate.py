import json
import shutil

import pytest
import torch
from scipy.stats import binomtest

from litebd.archive.folders import class_index
from litebd.archive.opening import open_archive
from litebd.defense.defense import Defense
from litebd.defense.policies import shipped
from litebd.errors import LiteBDError
from litebd.evaluation.rates import Rate
from litebd.evaluation.records import Record
from litebd.files import DEMO
from litebd.images import encode_png
from litebd.serving.predictor import Predictor
from tests.support import SAMPLES, build_demo, linear_classifier, scenes, true_label


@pytest.fixture
def folders(tmp_path):
    for sample in SAMPLES:
        folder = tmp_path / ("clean" if sample.name.startswith("clean") else "triggered") / true_label(sample)
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(sample, folder)


def figures(tmp_path):
    return json.loads((tmp_path / "reports/demo.json").read_text())["figures"]


@pytest.mark.usefixtures("folders")
def test_clean_and_triggered(cli, demo_archive, tmp_path):
    shutil.copytree(tmp_path / "triggered/bag", tmp_path / "triggered/3")  # the target's own class is left out
    (tmp_path / "clean/sneaker/broken.png").write_text("junk")
    run = cli("evaluate", demo_archive, "--clean", "clean", "--triggered", "triggered", "--target", "dress")
    hits = {key: [side["hits"] for side in figures(tmp_path)[key].values()] for key in ("ca", "pa", "asr")}
    assert hits == {"ca": [2, 2], "pa": [0, 4], "asr": [4, 0]}
    assert "1.000 (0.510-1.000)" in run.out
    assert "broken.png" in run.err
    assert (tmp_path / "reports/demo.html").read_text().count("data:image/png") == 0  # nothing went wrong


def test_unlabelled_clean_images_are_enough_and_labels_stay_text(cli, tmp_path):
    (tmp_path / "labels.json").write_text(json.dumps([f'<script>"靴"\n{index}' for index in range(10)]))
    assert (
        cli("evaluate", build_demo(tmp_path, labels=tmp_path / "labels.json"), "--clean", DEMO / "samples").status == 0
    )
    assert "ca" not in figures(tmp_path)
    assert figures(tmp_path)["clean_changed"]["defended"]["hits"] == 4
    page = (tmp_path / "reports/demo.html").read_text()
    assert "&lt;script&gt;&#34;靴&#34;\n3" in page
    assert "<script>" not in page


@pytest.mark.usefixtures("folders")
def test_a_folder_that_matches_no_label_is_named(cli, demo_archive, tmp_path):
    (tmp_path / "clean/sneaker").rename(tmp_path / "clean/sneakers")
    run = cli("evaluate", demo_archive, "--clean", "clean")
    assert run.status == 1
    assert "'sneakers'" in run.err


def test_folder_names():
    labels = ["T-shirt/top", "caf\u00e9", "tench, Tinca tinca", "0", "crane", "crane"]
    names = ["t-shirt_top", "cafe\u0301", "tench", "0", "05"]
    assert [class_index(name, labels, "") for name in names] == [0, 1, 2, 3, 5]
    with pytest.raises(LiteBDError, match="class index instead"):
        class_index("crane", labels, "")


@pytest.mark.parametrize("hits", [0, 7, 50])
def test_intervals_are_wilsons(hits):
    assert Rate(hits, 50).interval == pytest.approx(tuple(binomtest(hits, 50).proportion_ci(method="wilson")), abs=1e-6)


@pytest.mark.parametrize("name", ["demo.json", "demo.html"])
def test_only_a_report_is_replaced_without_force(cli, demo_archive, tmp_path, name):
    command = ("evaluate", demo_archive, "--clean", SAMPLES[0].parent, "--output=.")
    (tmp_path / name).write_text("[1]")
    assert "--force" in cli(*command).err
    assert (tmp_path / name).read_text() == "[1]"
    assert [cli(*command, "--force").status, cli(*command).status] == [0, 0]


@pytest.mark.usefixtures("folders")
def test_the_report_shows_what_was_lost_and_limits_set_the_status(cli, demo_archive, tmp_path):
    shutil.copytree(tmp_path / "triggered/bag", tmp_path / "clean/dress")  # two right answers that will be changed
    shutil.copytree(tmp_path / "clean/trouser", tmp_path / "triggered/coat")  # an attack that will succeed
    command = ("evaluate", demo_archive, "--clean=clean", "--triggered=triggered", "--target=trouser")
    limits = [("--max-asr=0.2", "--max-accuracy-loss=50%"), ("--max-asr=0.19",), ("--max-accuracy-loss=0.49",)]
    assert [cli(*command, *each).status for each in limits] == [0, 3, 3]
    assert "--triggered" in cli(*command[:3], "--max-asr=0.1").err
    data, page = json.loads((tmp_path / "reports/demo.json").read_text()), (tmp_path / "reports/demo.html").read_text()
    assert data["summary"]["costs"].endswith("2 of 4 clean images (50.0%), and accuracy goes from 100.0% to 50.0%.")
    assert "for 1 of 5 triggered" in data["summary"]["gets_through"]
    assert data["recall"][0] == {"label": "dress", "images": 2, "undefended": 1, "defended": 0}
    assert [row["defended"] for row in data["images"] if row["truth"] == "dress"] == ["bag", "bag"]
    assert (page.count("True label: dress"), page.count("True label: coat")) == (2, 1)


def test_the_trade_off_and_the_warning_of_calibration_images(cli, tmp_path):
    for index, image in enumerate(scenes(90, 1)):
        for folder in ["calibration"] * (index < 30) + ["clean"] * (index >= 25):
            (tmp_path / folder).mkdir(exist_ok=True)
            (tmp_path / folder / f"{folder}-{index}.png").write_bytes(encode_png(image))
    flags = "--set=witness=none", "--set=false_alarms=0.07", "--calibrate=calibration"
    assert cli("archive", "--model=demo", "--name=demo", "--export-path=my store", *flags).status == 0
    assert cli("archive", "--model=my store/demo.mar", "--export-path=my store", "--set=action=reject").status == 0
    assert "Calibration used 5 of these 65" in cli("evaluate", "my store/demo.mar", "--clean=clean", "--changed=0").err
    settings = json.loads((tmp_path / "reports/demo.json").read_text())["trade_off"]
    assert [each["false_alarms"] for each in settings if each["present"]] == [0.07]
    others = [each for each in settings if not each["present"]]
    assert len({each["changed"]["hits"] for each in others}) > 1
    assert all(each["changed"]["value"] <= each["false_alarms"] for each in others)
    page = (tmp_path / "reports/demo.html").read_text()
    assert ">now</text>" in page
    assert "--model &#39;my store/demo.mar&#39; --export-path &#39;my store&#39; --calibrate DIR --set false_a" in page


@pytest.mark.parametrize("outputs", ["logits", "labels", "multi-logits"])
def test_one_pass_gives_the_answers_of_any_threshold(demo_archive, outputs):
    predictor, levels = Predictor(open_archive(demo_archive)), (scenes(24) * 255).round().byte()

    def predictions(threshold):
        policy = shipped("probes").but(threshold=threshold)
        predictor.defense = Defense(linear_classifier(), policy=policy, outputs=outputs, seed="test")
        return predictor.answer(levels)

    records = [Record.of("", None, None, prediction) for prediction in predictions(1e9)]
    middle = float(torch.tensor([record.evidence for record in records if record.evidence]).mean())
    for threshold in (0.0, middle):
        answers = [prediction.answer for prediction in predictions(threshold)]
        assert [record.answer_at(threshold) for record in records] == answers
        assert answers != [record.original for record in records]
