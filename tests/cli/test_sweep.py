"""`litebd predict` over a store."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest
from PIL import Image

from litebd.serving.sweep import Status, Sweep
from tests.support import CLEAN, TRIGGERED, build_demo, encoded, wait_for

# Killed just after it has written a line and half of the next, neither of which its ledger knows of.
KILLED = """
import os, signal, sys
from litebd.cli.main import main
from litebd.serving import sweep
record, sweep.SAVE_SECONDS = sweep.Sweep.record, 0

def dying(self, path, status, line):
    if path.name == "15.png":
        os.write(self._file.fileno(), (line + "\\n" + line[:9]).encode())
        os.kill(os.getpid(), signal.SIGKILL)
    record(self, path, status, line)

sweep.Sweep.record = dying
main(sys.argv[1:])
"""


@pytest.fixture
def store(tmp_path):
    (folder := tmp_path / "store").mkdir()
    for index in range(30):
        (folder / f"{index:02}.png").write_bytes(CLEAN if index % 3 else TRIGGERED)
    return folder


def files_in(output):
    return [Path(json.loads(line)["file"]).name for line in Path(output).read_text().splitlines()]


def test_it_accounts_for_every_file(cli, demo_archive, store):
    (store / "3f9a").write_bytes(encoded(Image.open(io.BytesIO(CLEAN)), "JPEG", quality=100))
    for name in ("broken.jpg", "notes.txt", ".DS_Store"):
        (store / name).write_text("junk")
    run = cli("predict", demo_archive, "store", "store/00.png")
    assert (run.status, len(run.lines), run.lines[-2]["label"], run.lines[-1]["code"]) == (1, 32, "sneaker", 415)
    assert run.lines[0]["evidence"] > run.lines[1]["evidence"] >= 0
    assert "'store/notes.txt'" in run.err
    assert run.err.endswith("answered 31, flagged 10, skipped 2, could not read or answer 1\n")

    flagged = cli("predict", demo_archive, "store", "--flagged")
    assert flagged.lines == [line for line in run.lines if line.get("verdict") == "purified"]
    assert "broken.jpg" in flagged.err


def test_a_rejected_image_is_flagged_and_is_no_failure(cli, store, tmp_path):
    run = cli("predict", build_demo(tmp_path, action="reject"), "store/00.png", "store/01.png", "--flagged")
    (line,) = run.lines
    assert (run.status, line["code"], line["defense"]["original_label"], "label" in line) == (0, 422, "dress", False)


@pytest.mark.usefixtures("store")
def test_a_list_keeps_its_order_and_a_missing_file_harms_no_other(cli, demo_archive, monkeypatch):
    shutil.copy("store/00.png", odd := "store/a b \udcff.png")
    Path("list.txt").write_bytes(b"\xef\xbb\xbfstore/02.png\r\n\r\ngone.png\r\nstore/a b \xff.png\r\n")
    run = cli("predict", demo_archive, "--list", "list.txt")
    assert [(line["file"], line.get("code")) for line in run.lines] == [
        ("store/02.png", None),
        ("gone.png", 400),
        (odd, None),
    ]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("store".encode("utf-16"))))
    assert "UTF-8" in cli("predict", demo_archive, "--list", "-").err


def test_a_killed_sweep_resumes_to_one_line_a_file(cli, demo_archive, store):
    command = ["predict", str(demo_archive), "--output=store/lines.jsonl", "--save=store/copies"]
    assert subprocess.run([sys.executable, "-c", KILLED, *command, "store"]).returncode == -signal.SIGKILL
    assert "--resume" in cli(*command, "store").err
    (store / "00a.png").write_bytes(CLEAN)
    run = cli(*command, store, "--resume")  # by another name for the folder
    assert sorted(files_in("store/lines.jsonl")) == sorted(path.name for path in store.glob("*.png"))
    assert "answered 31, flagged 10, skipped 0, could not read or answer 0 (15 of" in run.err


@pytest.mark.usefixtures("store")
def test_it_resumes_only_its_own_unedited_lines(cli, demo_archive, tmp_path):
    command, output = ("predict", demo_archive, "store", "--output=out.jsonl"), tmp_path / "out.jsonl"
    assert [cli(*command, "--flagged", "--resume").status for _ in range(2)] == [0, 0]
    assert len(files_in(output)) == 10
    assert "another choice" in cli(*command, "--resume").err
    output.write_text(edited := output.read_text() + "mine\n")
    assert "edited" in cli(*command, "--flagged", "--resume").err
    with Sweep(output):
        assert "another sweep" in cli(*command, "--force").err
    (tmp_path / "out.jsonl.ledger").unlink()
    assert ("is gone" in cli(*command, "--resume").err, output.read_text()) == (True, edited)
    assert "is an input" in cli(*command[:3], "--output=store/00.png", "--force").err
    assert (cli(*command, "--force").status, len(files_in(output))) == (0, 30)


def test_its_lists_are_not_in_memory(tmp_path):
    for index in range(4000):
        (tmp_path / f"{index:060}.png").touch()
    with Sweep() as sweep:
        tracemalloc.start()
        sweep.find([tmp_path], lambda _: False)
        for path in sweep.paths(pending=True):
            sweep.record(path, Status.UNCHANGED, None)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (sweep.counts(), most < 4000 * 60) == ({Status.UNCHANGED: 4000}, True)


@pytest.mark.soak
def test_100000_files_killed_halfway(tmp_path):
    """Undefended, because the ledger is what is tried. It prints each run's peak memory."""
    archive, output, peaks = build_demo(tmp_path, rule="none"), tmp_path / "out.jsonl", []
    (tmp_path / "store").mkdir()
    command = [sys.executable, "-m", "litebd", "predict", archive, tmp_path / "store", "--output", output]

    def run(files, *flags):
        for index in files:
            (tmp_path / f"store/{index}{'.png' * (index % 2)}").write_bytes(CLEAN)
        return subprocess.Popen([*command, *flags])

    def finish(process):
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        peaks.append(usage.ru_maxrss // 1024)
        return process.returncode

    assert finish(run(range(5000))) == 0
    size, killed = output.stat().st_size, run(range(5000, 100_000), "--force")
    try:
        wait_for(lambda: output.stat().st_size > 10 * size, 1200)
    finally:
        os.kill(killed.pid, signal.SIGKILL)
    assert (finish(killed), 40_000 < output.read_bytes().count(b"\n") < 60_000) == (-signal.SIGKILL, True)
    assert finish(run((), "--resume")) == 0
    assert sorted(files_in(output)) == sorted(path.name for path in (tmp_path / "store").iterdir())
    print("peak MiB for 5,000 files, for the killed run and for its resumption:", peaks)
    assert max(peaks) < peaks[0] + 30
