"""Nothing in a folder can switch off --max-accuracy-loss or --max-asr."""

import pytest

from tests.support import CLEAN, TRIGGERED

JUNK = b"a pointer, not the picture"


@pytest.fixture
def gate(cli, demo_archive, tmp_path):
    def run(files, *flags):
        for folder, content, count in files:
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            for index in range(count):
                (tmp_path / folder / f"{len(content)}-{index}.png").write_bytes(content)
        return cli("evaluate", demo_archive, "--clean=clean", *flags)

    return run


def test_one_labelled_image_does_not_hide_the_unlabelled_ones(gate):
    run = gate([("clean", TRIGGERED, 3), ("clean/sneaker", CLEAN, 1)], "--max-accuracy-loss=74%")
    assert (run.status, "75.00%" in run.err) == (3, True)
    assert "accuracy on the 1 labelled stays" in run.out
    assert gate([], "--max-accuracy-loss=75%").status == 0


def test_an_unreadable_file_counts_as_the_worst_that_it_could_be(gate):
    run = gate([("clean", CLEAN, 3), ("clean", JUNK, 1)], "--max-accuracy-loss=24%")
    assert (run.status, "1 unreadable" in run.err) == (3, True)
    assert gate([], "--max-accuracy-loss=25%").status == 0
    attack = "--triggered=bad", "--target=dress"
    assert gate([("bad", TRIGGERED, 1), ("bad", JUNK, 1)], *attack, "--max-asr=49%").status == 3
    assert gate([], *attack, "--max-asr=50%").status == 0


def test_an_attack_that_never_worked_measures_nothing(gate):
    run = gate([("clean", CLEAN, 1), ("bad", TRIGGERED, 2)], "--triggered=bad", "--target=coat", "--max-asr=50%")
    assert (run.status, "nothing was measured" in run.err) == (3, True)
