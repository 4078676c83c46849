import io
import re

from litebd import progress as module
from litebd.progress import progress


def test_piped_it_prints_whole_lines_and_a_quick_job_prints_none(capsys, monkeypatch):
    assert (list(progress(range(3), "reading")), capsys.readouterr().err) == ([0, 1, 2], "")
    monkeypatch.setattr(module, "LINE_SECONDS", 0)
    list(progress(range(2), "asking", "batch"))
    list(progress(iter("a"), "listing", "file"))
    assert re.sub(r"0:00:\d\d", "T", capsys.readouterr().err).split("\n") == [
        "litebd: asking: 1 of 2 batches in T, about T left",
        "litebd: asking: 2 of 2 batches in T",
        "litebd: listing: 1 files in T",
        "",
    ]


def test_a_terminal_gets_a_bar_and_no_lines(monkeypatch):
    monkeypatch.setattr(module, "LINE_SECONDS", 0)
    monkeypatch.setattr("sys.stderr", terminal := type("Terminal", (io.StringIO,), {"isatty": lambda _: True})())
    list(progress(range(2), "asking"))
    assert ("\rasking:" in terminal.getvalue(), "\n" in terminal.getvalue()) == (True, False)
