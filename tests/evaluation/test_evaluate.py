import json
import shutil

import pytest
from scipy.stats import binomtest

from litebd.archive.folders import class_index
from litebd.errors import LiteBDError
from litebd.evaluation.rates import Rate
from litebd.files import DEMO
from tests.support import SAMPLES, build_demo, true_label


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
    assert (tmp_path / "reports/demo.html").read_text().count("data:image/png") == 12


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
