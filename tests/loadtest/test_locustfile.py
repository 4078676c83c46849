import json
import subprocess

from tests.support import locust_command


def run(server, tmp_path, *flags):
    command = locust_command(server, "-t", "2", "--triggered-share", "0.5", "--summary", "summary.json", *flags)
    status = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=60).returncode
    return status, json.loads((tmp_path / "summary.json").read_text())


def test_it_reports_figures_and_observed_asr(demo_server, tmp_path):
    status, summary = run(demo_server, tmp_path, "--key-file", demo_server.folder / "key_file.json")
    assert (status, summary["failures"], summary["asr"]) == (0, 0, 0)
    assert summary["p50_ms"] <= summary["p95_ms"] <= summary["p99_ms"]


def test_failures_make_it_exit_non_zero(demo_server, tmp_path):
    status, summary = run(demo_server, tmp_path, "--token", "wrong")
    assert status == 1
    assert summary["failures"] == summary["requests"] > 0
