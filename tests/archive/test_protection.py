import pytest


@pytest.mark.parametrize(
    ("setting", "words"),
    [("rule=guarded", "--calibrate DIR"), ("rule=none", "none; --set rule=guarded"), ("action=monitor", "not removed")],
)
def test_a_build_ends_by_saying_what_protection_it_has(cli, setting, words):
    last = cli("archive", "--model", "demo", "--name", "demo", "--set", setting).out.splitlines()[-1]
    assert last.startswith("Protection: ")
    assert words in last


def test_the_papers_upscalers_need_a_calibration(cli, upscaler_files, tmp_path):
    result = cli("archive", "--model", "demo", "--name", "demo", "--set", f"upscaler={upscaler_files['realesrgan']}")
    assert result.status != 0
    assert "--calibrate" in result.err
    assert not list(tmp_path.rglob("*.mar"))
