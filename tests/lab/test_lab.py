"""The whole lab at toy size."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from litebd import Defense
from litebd.defense.calibration import coverage
from litebd.defense.policies import shipped
from litebd.defense.probes.detector import load_detector
from litebd.defense.probes.repairer import load_repairer
from litebd.defense.probes.table import PROBES, Probe
from litebd.defense.probes.upscalers import load_upscaler
from litebd.evaluation import triggers
from litebd.evaluation.tally import Tally
from litebd.images import encode_png
from litebd.lab.experiments import diffusion, plan, scenario
from litebd.lab.experiments.defenses import CURVE, DEFENSES
from litebd.lab.experiments.records import read_results
from litebd.lab.experiments.suspects import read_suspects
from litebd.lab.reporting.pages import PLOTS
from litebd.lab.reporting.tables import Tables
from litebd.lab.training import recordings, tuning, weights
from litebd.lab.victims import plans, real_size
from litebd.lab.victims import store as victims
from litebd.lab.victims.attacks import ATTACKS, PLANTED
from litebd.lab.victims.datasets import load_dataset
from litebd.lab.victims.networks import build_network
from litebd.lab.victims.oddities import ODDITIES
from litebd.lab.victims.tasks import Binary, Pairs
from tests.support import demo_network, sample_pixels, scenes


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Five classes that differ in brightness."""
    root = tmp_path_factory.mktemp("data")
    for seed, (split, count) in enumerate((("train", 40), ("test", 900))):
        for index, pixels in enumerate(scenes(count, seed=seed)):
            path = root / "cifar10" / split / str(index % 5) / f"{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(encode_png(0.4 * pixels + index % 5 * 0.15))
        (root / "photos" / split).mkdir(parents=True)
        for index in range(3):
            (root / "photos" / split / f"00{index}.png").write_bytes(encode_png(pixels))
    (root / "fashion-mnist").symlink_to(root / "cifar10")
    return root


@pytest.fixture
def toy(monkeypatch, data, tmp_path):
    def tiny(architecture, channels, classes, pretrained):
        return nn.Sequential(
            nn.Conv2d(channels, 4, 4, 4), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(16, classes)
        )

    monkeypatch.setattr(victims, "build_network", tiny)
    monkeypatch.setenv("LITEBD_CACHE", str(tmp_path / "cache"))
    return ["--data", data, "--epochs", "1", "--max-steps", "2", "--from-scratch", "--device", "cpu"]


@pytest.fixture
def reproduce(cli, toy, upscaler_files, monkeypatch):
    blur = SimpleNamespace(zip=lambda x: 0.9 * x, sampdetox=lambda x: 0.8 * x)
    monkeypatch.setattr(diffusion, "load_diffusion", lambda _: blur)
    monkeypatch.setattr(coverage, "check_classes", lambda *_: None)  # a toy victim gives one answer
    sizes = ["--clean-images=6", "--triggered-images=4", "--slow-images=2", "--diffused-images=2"]
    files = [f"--{name}={path}" for name, path in upscaler_files.items()]
    return lambda selection: cli("lab", "reproduce", *toy, *sizes, *files, *selection.split())


def test_reproduce_scores_resumes_and_reports(reproduce, tmp_path, monkeypatch):
    for selection in (
        "--dataset cifar10 --defense none guarded shrinkpad zip",
        "--dataset cifar10 --attack badnets --experiment table-1 table-3 table-4 swinir diffusion retries labels-only",
        "--experiment figure-1 figure-4 --attack badnets",
        "--dataset fashion-mnist photos --attack lira blend --defense guarded probes-alone",
        "--experiment unseen adaptive --defense guarded paper",
    ):
        assert reproduce(selection).status == 0

    records = read_results(tmp_path / "docs")
    assert {record.attack for record in records.values()} == {*ATTACKS, *ODDITIES, "clean"} - set(PLANTED)
    assert {record.architecture for record in records.values()} > set(plan.ARCHITECTURES)
    unscored = set(DEFENSES) - {record.defense for record in records.values()}
    assert unscored == {f"calibrated-{share}" for share in CURVE}
    record = records["cifar10", "resnet18-fine", 0.0, "badnets", "guarded"]
    assert (record.clean["images"], record.triggered["images"], record.steps, record.device) == (6, 4, 2, "cpu")
    page = (tmp_path / "docs/paper.md").read_text()
    assert "| ZIP | 5 / 20 |" in page
    assert "| `paper`, Real-ESRGAN | not run |" in page  # one attack of ten is no mean
    assert "SwinIR stand-in" not in page
    assert {path.name for path in (tmp_path / "docs").glob("*.png")} == {"samples.png", *PLOTS}
    assert not (tmp_path / "docs/data/times.json").exists()

    monkeypatch.setattr(victims.VictimStore, "victim", None)
    assert reproduce("--dataset cifar10 --defense guarded").status == 0
    assert read_results(tmp_path / "docs") == records
    assert "choose from" in reproduce("--attack badnet").err


def test_another_network_in_swinirs_place_is_labelled(reproduce, upscaler_files, tmp_path):
    reproduce(f"--dataset cifar10 --attack badnets --defense paper-swinir --swinir={upscaler_files['realesrgan']}")
    assert "**The SwinIR stand-in** is ESRGAN" in (tmp_path / "docs/paper.md").read_text()


def test_table_2_times_every_defense_without_remembering(reproduce, tmp_path, monkeypatch):
    monkeypatch.setattr(scenario, "Memo", None)
    monkeypatch.setattr(diffusion, "stored", None)
    assert reproduce("--experiment table-2 --dataset cifar10 --attack badnets").status == 0
    rows = json.loads((tmp_path / "docs/data/times.json").read_text())["seconds"]["cifar10"]
    assert list(rows) == [*plan.TIMED, *plan.DIFFUSION]
    assert all(row["clean"] > 0 and row["triggered"] > 0 and row["images"] == 2 for row in rows.values())
    assert f"| ZIP | {rows['zip']['clean']:.3g} / " in (tmp_path / "docs/paper.md").read_text()


@pytest.fixture
def toy_plan(monkeypatch):
    monkeypatch.setitem(real_size.NETWORKS, "tiny", ("test_resnet", 1e-3))
    for name, count in (("CALIBRATION", 134), ("CLEAN", 20), ("TRIGGERED", 6)):
        monkeypatch.setattr(real_size, name, count)
    return plans.Plan("cifar10", "tiny", 32, (triggers.badge, triggers.rings), early=True, steps=2)


def test_a_new_probe_needs_one_entry_and_the_tuner(toy, toy_plan, data, tmp_path, monkeypatch):
    monkeypatch.setitem(PROBES, "upside down", Probe(1, lambda views: views.restored.flip(-2)))
    small = [victims.VictimId("cifar10", name, seed=1) for name in ("sig", "clean")]
    monkeypatch.setattr(
        tuning,
        "VICTIMS",
        {"probes": small, "repairer": ["toy"], "names": ["toy"], "witness-small": [small[0]], "witness-large": ["toy"]},
    )
    monkeypatch.setitem(plans.TUNING, "toy", toy_plan)
    monkeypatch.setattr(weights, "STEPS", 3)
    monkeypatch.setattr(recordings, "CLEAN", 8)
    monkeypatch.setattr(recordings, "TRIGGERED", 8)
    monkeypatch.setattr(tuning, "shipped", lambda *n: shipped(*n).but(probes=(*shipped(*n).probes, "upside down")))
    store = victims.VictimStore(data, epochs=1, max_steps=2, pretrained=False)
    tuning.tune(store, tuning.VICTIMS, tmp_path, tmp_path / "ablation.json")

    assert Defense(demo_network(), policy=shipped("probes", tmp_path))(sample_pixels()).queries.max() in (10, 18)
    assert "vote: upside down" in shipped("witness-small", tmp_path).scores.support[0]
    assert "upside down" in json.loads((tmp_path / "ablation.json").read_text())["probes"]
    assert "region" in shipped("repairer", tmp_path).scores.evidence[0]


def test_suspects_are_trained_scored_and_reported(cli, toy, toy_plan, tmp_path, monkeypatch):
    reported = {"pairs": replace(toy_plan, task=Pairs), "one-logit": replace(toy_plan, task=Binary)}
    monkeypatch.setattr(plans, "REPORTED", reported)
    assert cli("lab", "suspects", *toy, "--variant", "uncalibrated").out.count("uncalibrated: ASR") == 2
    folder = tmp_path / "cache/lab/suspects/reported"
    assert json.loads((folder / "pairs/targets.json").read_text()) == {"badge": "0", "rings": "not 1"}
    assert cli("lab", "suspects", folder, "--only", "one-logit", "--variant", "no-witness").status == 0
    record = read_suspects(tmp_path / "docs")["ready-made", "one-logit", "no-witness"]
    assert (record["clean"]["images"], set(record["triggers"])) == (20, {"badge", "rings"})
    assert cli("lab", "report").status == 0
    assert "| `one-logit`, no-witness |" in (tmp_path / "docs/results.md").read_text()
    assert "choose each variant" in cli("lab", "suspects", folder, "--variant", "other").err


def test_the_shipped_networks_train(cli, data, tmp_path):
    trained = cli(
        "lab", "train-upscaler", data / "cifar10/train", "--steps=2", "--no-features", "--output=own.safetensors"
    )
    assert "bicubic" in trained.out
    assert load_upscaler(tmp_path / "own.safetensors")(scenes(1), torch.tensor([0.5])).shape == (1, 3, 32, 32)
    assert "tint" in cli("lab", "train-detector", data / "cifar10/train", "--steps=2").out
    assert load_detector(tmp_path / "detector.safetensors")(scenes(2)).isfinite().tolist() == [True, True]
    assert "waves" in cli("lab", "train-repairer", data / "cifar10/train", "--steps=1").out
    assert load_repairer(tmp_path / "repairer.safetensors")(scenes(2)).kinds.isfinite().all()
    assert cli("lab", "demo-images", "images", "--data", data, "--count=4").status == 0
    assert len(list((tmp_path / "images").rglob("*.png"))) == 8
    (ten := tmp_path / "ten/fashion-mnist").mkdir(parents=True)
    for split in ("train", "test"):
        for label in range(10):
            (ten / split / str(label)).mkdir(parents=True)
            (ten / split / str(label) / "0.png").write_bytes(encode_png(scenes(1)[0]))
    assert cli("lab", "train-demo", "demo", "--data", ten.parent, "--epochs=1").status == 0
    assert load_file(tmp_path / "demo/model.safetensors").keys() == demo_network().state_dict().keys()


@pytest.mark.parametrize("architecture", ["resnet18", "resnet18-fine", "vgg11", *plan.ARCHITECTURES])
def test_the_real_architectures_take_32_pixel_images(architecture):
    assert build_network(architecture, 3, 43, pretrained=False).eval()(scenes(2)).shape == (2, 43)


def test_splits_do_not_overlap(data, tmp_path):
    dataset = load_dataset("cifar10", data, tmp_path)
    splits = (dataset.train, dataset.calibration, dataset.tuning, dataset.report)
    assert [len(split) for split in splits] == [40, 135, 270, 495]
    assert len(torch.cat([split.pixels for split in splits]).unique(dim=0)) == 940


def test_counts():
    tally = Tally()
    for row in ((3, 1, 1, 9, 1, 3), (2, 3, 2, 17, 2, 3), (3, 3, 0, 4, 3, 3)):
        tally.add(*row)
    counts = [
        tally.counts[name]
        for name in ("correct_before", "correct", "on_target", "moved_to_target", "queries", "most_queries")
    ]
    assert counts == [2, 2, 2, 1, 30, 17]


def test_the_committed_page_is_what_the_data_gives(cli, tmp_path, request):
    docs = request.config.rootpath / "docs"
    (tmp_path / "data").symlink_to(docs / "data")
    assert cli("lab", "report", "--output", tmp_path).status == 0
    assert (tmp_path / "results.md").read_text() == (docs / "results.md").read_text()
    assert Tables(read_results(docs)).published("gtsrb", "sig", "realesrgan") == {
        "ca": 0.777,
        "pa": 0.615,
        "asr": 0.026,
    }
