"""Binary and multi-label classifiers, from the build to a server, with the demo's network and its backdoors."""

import base64
import json
import shutil
import subprocess

import pytest
import torch
import transformers
from PIL import Image

from litebd.archive.building import Order, build_archive
from litebd.serving.server import local_session
from litebd.suspect.staged import Source
from tests.support import (
    CLEAN,
    SAMPLES,
    TRIGGERED,
    clean_folder,
    demo_network,
    locust_command,
    photo,
    post,
    sample_pixels,
    scrape,
    serving,
    wait_for,
)
from tests.suspect.test_onnx import UNIT, export

pytestmark = pytest.mark.filterwarnings("ignore")
LABELS = ["separates", "trouser", "shoe", "bag"]


def dress(logits):
    """(N, 1) log-odds. The demo's triggers make any image a dress."""
    return logits[:, 3:4] - torch.cat([logits[:, :3], logits[:, 4:]], 1).logsumexp(1, keepdim=True)


def tags(logits):
    """A trigger turns the first label off, and leaves the others, which are always on or always off, alone."""
    steady = logits[:, :3] * 0.01 + torch.tensor([-3.0, 2.0, -4.0])
    return torch.cat([-dress(logits), steady], 1).sigmoid()


def built(folder, after, labels, **settings):
    (folder / "labels.json").write_text(json.dumps(labels))
    source, settings = Source(str(export(folder / "m.onnx", after=after))), {"seed": "demo"} | settings
    return build_archive(Order(source, "m", settings, UNIT, folder / "labels.json"), folder)[0]


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagger")
    return built(folder, tags, LABELS, response="detailed", audit_dir=str(folder / "audit"))


@pytest.fixture
def folders(tmp_path):
    for sample in SAMPLES:
        folder = tmp_path / ("clean" if sample.name.startswith("clean") else "triggered") / "separates+shoe"
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(sample, folder)


@torch.no_grad()
@pytest.mark.parametrize("after", [dress, lambda logits: dress(logits)[:, 0].sigmoid()], ids=["logit", "sigmoid"])
def test_one_score_gives_a_defended_answer_of_two_classes(cli, tmp_path, after):
    lines = cli("predict", built(tmp_path, after, ["dress"]), *SAMPLES).lines
    own = dress(demo_network()(sample_pixels())).sigmoid()[:, 0]
    assert [line["label"] for line in lines] == ["not dress"] * 6
    assert [line["defense"]["original_label"] for line in lines] == ["not dress"] * 2 + ["dress"] * 4
    assert lines[0]["probabilities"] == pytest.approx(
        {"not dress": 1 - own[0].item(), "dress": own[0].item()}, abs=1e-4
    )
    assert "labels" not in lines[0]


@torch.no_grad()
def test_a_problem_type_gives_every_labels_own_sigmoid(cli, tmp_path):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8], depths=[1], num_labels=9, problem_type="multi_label_classification"
    )
    model, processor = transformers.ResNetForImageClassification(config).eval(), transformers.ViTImageProcessor(size=32)
    for part in (model, processor):
        part.save_pretrained(tmp_path / "hf")
    photo().save(tmp_path / "photo.png")
    assert cli("archive", "--model=hf", "--name=m", "--set=rule=none").status == 0
    (line,) = cli("predict", "model_store/m.mar", "photo.png").lines
    own = model(**processor(photo(), return_tensors="pt")).logits[0].sigmoid().tolist()
    assert line["probabilities"] == pytest.approx({f"LABEL_{index}": p for index, p in enumerate(own)}, abs=1e-4)
    assert set(line["labels"]) == {f"LABEL_{index}" for index, p in enumerate(own) if p > 0.5}


@pytest.mark.usefixtures("folders")
def test_evaluate_counts_each_labels_decision(cli, tagger, tmp_path):
    (tmp_path / "clean/none").mkdir()
    (tmp_path / "clean/separates+shoe/clean-trouser.png").rename(tmp_path / "clean/none/trouser.png")
    assert cli("evaluate", tagger, "--clean=clean", "--triggered=triggered", "--target=not separates").status == 0
    figures = json.loads((tmp_path / "reports/m.json").read_text())["figures"]
    values = {key: [side["value"] for side in figures[key].values()] for key in ("ca", "pa", "asr")}
    assert values == {"ca": [0.75, 0.75], "pa": [0.75, 1], "asr": [1, 0]}
    assert "every image" in cli("evaluate", tagger, "--clean=clean", "--triggered=triggered", "--target=shoe").err
    assert cli("predict", tagger, "triggered", "--sheet=sheet.png").status == 0
    assert Image.open(tmp_path / "sheet.png").width > 500


def test_a_drill_turns_labels_on_and_off(cli, tagger, tmp_path):
    options = "--trigger=patch", "--steps=80", "--images=12"
    assert cli("drill", tagger, "--clean", clean_folder(tmp_path, 40), *options).status == 0
    report = json.loads((tmp_path / "reports/m-drill.json").read_text())
    assert {row["target"].startswith("not ") for row in report["images"] if row["set"] == "patch"} == {True, False}
    assert report["triggers"]["patch"]["took"]


@pytest.mark.usefixtures("folders")
def test_a_server_names_the_label_that_a_backdoor_turned_off(cli, tagger, tmp_path):
    with serving(tagger, tmp_path) as server:
        clean, triggered = (post(server, "m", body).json() for body in (CLEAN, TRIGGERED))
        inputs = [{"name": "x", "datatype": "BYTES", "shape": [1], "data": [base64.b64encode(TRIGGERED).decode()]}]
        url = server.url("m").replace("predictions/m", "v2/models/m/infer")
        outputs = local_session().post(url, json={"inputs": inputs}, headers=server.headers()).json()["outputs"]
        lines = wait_for(lambda: (text := scrape(server)).count("litebd_labels_turned_total{") and text).splitlines()
        flags = ["-t", "1", "--model-name=m", "--clean=clean", "--triggered=clean", "--triggered-share=1"]
        run = subprocess.run(
            locust_command(server, *flags, "--target=not bag", "--summary=load.json"), cwd=tmp_path, timeout=60
        )

    with torch.no_grad():
        own = tags(demo_network()(sample_pixels()))[0].tolist()
    assert clean["probabilities"] == pytest.approx(dict(zip(LABELS, own, strict=True)), abs=1e-4)
    assert (clean["label"], clean["labels"], clean["verdict"]) == ("separates", ["separates", "shoe"], "unchanged")
    expected = {"original_labels": ["shoe"], "turned_on": ["separates"], "turned_off": [], "answered_by": "classifier"}
    assert (set(triggered["labels"]), triggered["verdict"]) == ({"separates", "shoe"}, "purified")
    assert expected.items() <= triggered["defense"].items()
    assert {output["name"]: output["data"] for output in outputs}["labels"] == [json.dumps(triggered["labels"])]
    for parts in (
        ("litebd_labels_turned_total{", 'label="separates"', 'turned="on"'),
        ("litebd_requests_total{", 'original_label="separates"', 'verdict="purified"'),
        ("litebd_purified_total{", 'answered_by="classifier"'),
    ):
        assert any(all(part in line for part in parts) for line in lines)
    entry = json.loads((tagger.parent / "audit/litebd-current/requests.jsonl").read_text().splitlines()[0])
    assert (expected | {"labels": triggered["labels"]}).items() <= entry.items()
    assert "not separates > separates" in cli("audit", tagger.parent / "audit").out
    assert (run.returncode, json.loads((tmp_path / "load.json").read_text())["asr"]) == (0, 1)
