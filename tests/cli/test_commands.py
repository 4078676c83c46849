import shutil
import subprocess
import sys

import pytest
from PIL import Image

from litebd.archive.opening import open_archive
from litebd.files import DEMO
from litebd.images import decode, encode_png
from tests.support import SAMPLES, TRIGGERED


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


def test_predict_replaces_only_what_it_wrote(cli, demo_archive, tmp_path):
    shutil.copytree(DEMO / "samples", tmp_path / "in")
    (tmp_path / "out").mkdir()
    first, unrelated = tmp_path / "in" / SAMPLES[0].name, tmp_path / "out" / SAMPLES[1].name
    unrelated.write_text("mine")
    assert "--force" in cli("predict", demo_archive, "--sheet", first, f"in/{SAMPLES[1].name}").err
    assert "being read" in cli("predict", demo_archive, "in", "--sheet", first, "--force").err
    assert "--force" in cli("predict", demo_archive, "in", "--save", "out").err
    assert (first.read_bytes(), unrelated.read_text()) == (SAMPLES[0].read_bytes(), "mine")
    for flags in (["--force"], []):
        assert cli("predict", demo_archive, "in", "--save", "out", "--sheet", "sheet.png", *flags).status == 0


def test_predict_gives_the_real_verdict_and_crops_an_audit_image_once(cli, tmp_path):
    cli("archive", "--model=demo", "--name=m", "--resize=56", "--set=action=monitor")
    (tmp_path / "litebd-current").mkdir()
    (tmp_path / "litebd-current/unmarked.png").write_bytes(TRIGGERED)
    (tmp_path / "marked.png").write_bytes(encode_png(decode(TRIGGERED), "audit"))
    (tmp_path / "plain.png").write_bytes(TRIGGERED)
    old, marked, plain = cli("predict", "model_store/m.mar", "litebd-current", "marked.png", "plain.png").lines
    assert (marked["label"], marked["verdict"]) == ("sneaker", "purified")
    assert old["probabilities"] == marked["probabilities"] != plain["probabilities"]
    served = open_archive(tmp_path / "model_store/m.mar")
    assert served.pixels((tmp_path / "marked.png").read_bytes()).equal(served.pixels(TRIGGERED))


def test_any_flipped_bit_ends_in_one_line(cli, demo_archive, tmp_path):
    data = demo_archive.read_bytes()
    directory = data.rindex(b"PK\1\2")
    for position in (0, len(data) // 2, directory + 8, directory + 10, directory + 16, len(data) - 22):
        (tmp_path / "m.mar").write_bytes(data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :])
        run = cli("inspect", "m.mar")
        assert (run.status, run.err.count("\n"), "damaged" in run.err) == (1, 1, True)
