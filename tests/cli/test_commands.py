import shutil
import subprocess
import sys

import pytest
from PIL import Image

from litebd.files import DEMO
from tests.support import SAMPLES


def test_help_does_not_import_torch():
    script = "import sys, litebd.cli.main, litebd.archive.reading, litebd.serving.server; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_archive_and_inspect_never_print_the_seed(cli):
    built = cli("archive", "--model", "demo", "--name", "m", "--set", "seed=hunter2", "--set", "scale=0.4,0.5")
    inspected = cli("inspect", "model_store/m.mar")
    assert "torchserve --start --ncs --ts-config model_store/m.config.properties" in built.out
    assert "- 0.4\n" in inspected.out
    assert "checksums" in inspected.out
    assert "hunter2" not in built.out + built.err + inspected.out


def test_predict_saves_draws_and_reports_bad_files(cli, demo_archive, tmp_path):
    shutil.copytree(DEMO / "samples", tmp_path / "in/a")
    (tmp_path / "in/broken.jpg").write_text("junk")
    run = cli("predict", demo_archive, "in", "--save", "out", "--sheet", "sheet.png")
    assert (run.status, run.lines[-1]["code"]) == (1, 415)
    assert sorted(path.name for path in (tmp_path / "out/a").iterdir()) == [sample.name for sample in SAMPLES]
    assert Image.open(tmp_path / "sheet.png").width > 500
    assert "overwrite" in cli("predict", demo_archive, "in", "--save", "in").err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("archive --model demo --name a/b", "--name"),
        ("archive --model demo --name m --set rul=paper", "did you mean 'rule'"),
        ("archive --model demo --name m --input-size 64", "--input-size"),
        ("archive --model demo --name m --mean 0.5,0.5,0.5", "1 channel"),
        ("archive --model demo --name m --labels two.txt", "2 labels but the model has 10"),
        ("archive --model demo --name m --labels absent.txt", "absent.txt"),
        (f"archive --model demo --name m --calibrate {DEMO / 'samples'}", "needs at least"),
        ("archive --model demo --name m --device abacus", "not available"),
        ("archive --model demo --name m --set outputs=probabilities", "negative"),
        ("inspect two.txt", "not an archive"),
        ("serve absent.mar", "absent.mar"),
        ("evaluate m.mar --clean . --triggered .", "--target"),
    ],
)
def test_mistakes_end_in_one_line(cli, tmp_path, command, message):
    (tmp_path / "two.txt").write_text("a\nb\n")
    run = cli(*command.split())
    assert (run.status, run.err.count("\n")) == (1, 1)
    assert message in run.err


def test_a_missing_extra_is_named(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    (tmp_path / "m.onnx").touch()
    assert "pip install '.[onnx]'" in cli("archive", "--model", "m.onnx", "--name", "m").err
