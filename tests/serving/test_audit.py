"""Writing the audit log, and `litebd audit`."""

import json
import resource
import stat
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from litebd.archive.opening import open_archive
from litebd.archive.settings import Settings
from litebd.evaluation.audit.log import read_log, summary
from litebd.serving.audit import AuditLog
from litebd.serving.predictor import Predictor
from tests.support import TRIGGERED

SOURCE = {"request_id": "id", "client": "shop", "model": "demo", "version": "1.0"}


@pytest.fixture(scope="module")
def predictor(demo_archive):
    return Predictor(open_archive(demo_archive))


def test_the_audit_log_stays_under_its_cap_and_keeps_the_newest(predictor, tmp_path):
    (prediction,) = predictor.predict([TRIGGERED])
    workers = [AuditLog(tmp_path, 0.01, predictor.labels) for _ in range(2)]
    for number in range(60):
        workers[number % 2].record(prediction, {"request_id": str(number)})
        assert sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) <= 10_000
    newest = json.loads((tmp_path / "litebd-current/requests.jsonl").read_text().splitlines()[-1])
    assert newest["request_id"] == "59"
    assert predictor.predict([(tmp_path / "litebd-current" / newest["image"]).read_bytes()])[0].original_index == 3


def test_a_relative_audit_folder_is_fixed_when_it_is_set(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert Settings(audit_dir="audit").audit_dir == str(tmp_path / "audit")


def test_the_files_are_private(predictor, tmp_path):
    AuditLog(tmp_path / "audit", 1, predictor.labels).record(predictor.predict([TRIGGERED])[0], SOURCE)
    assert sorted(stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")) == [0o600] * 3 + [0o700] * 2


@pytest.mark.parametrize("room", [20, 3000])
def test_a_full_disk_fails_no_request_and_leaves_no_half_entry(predictor, tmp_path, caplog, room):
    log, (prediction,) = AuditLog(tmp_path, 1, predictor.labels), predictor.predict([TRIGGERED])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        for _ in range(20):
            log.record(prediction, SOURCE)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caplog.text.count("cannot be written") == 1
    named = {
        json.loads(line)["image"] for line in (tmp_path / "litebd-current/requests.jsonl").read_text().splitlines()
    }
    assert named == {path.name for path in tmp_path.rglob("*.png")}
    assert bool(named) == (room > 20)


def test_a_flood_on_other_labels_cannot_flush_an_attack(predictor, tmp_path):
    log, (attack,) = AuditLog(tmp_path, 0.1, predictor.labels), predictor.predict([TRIGGERED])
    for number in range(8):
        log.record(attack, {"request_id": f"attack-{number}"})
    for number in range(400):
        label = (3, 5, 6)[number % 3]  # the attack's own label has false alarms too, but weaker ones
        weak = replace(attack, original_ranking=[(label, 1.0)], evidence=attack.evidence * (0.5 if label == 3 else 2))
        log.record(weak, {"request_id": str(number)})
    entries = read_log(tmp_path)[0]
    assert {f"attack-{number}" for number in range(8)} | {"399"} <= {entry.request_id for entry in entries}
    assert sorted(entry.image for entry in entries) == sorted(tmp_path.rglob("*.png"))
    assert sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) <= 100_000


def test_a_busy_innocent_client_ranks_below_an_attacker(predictor, tmp_path):
    log, (attack,) = AuditLog(tmp_path, 1, predictor.labels), predictor.predict([TRIGGERED])
    for number in range(30):
        log.record(replace(attack, original_ranking=[(number % 5, 1.0)]), SOURCE)
    for _ in range(10):
        log.record(attack, SOURCE | {"client": "mallory"})
    assert [row.split()[0] for row in summary(read_log(tmp_path)[0]).splitlines()[-2:]] == ["mallory", "shop"]


def test_the_summary_reads_old_new_and_cut_lines(predictor, cli, tmp_path):
    log, (prediction,) = AuditLog(tmp_path / "audit", 1, predictor.labels), predictor.predict([TRIGGERED])
    for number, client in enumerate(["shop", "shop", "\x1b[2Jlab"]):
        varied = replace(prediction, original_pixels=torch.rand(1, 28, 28))
        log.record(varied, SOURCE | {"request_id": f"order-{number}", "client": client})
    old = {"time": "2026-01-02T03:04:05.678+00:00", "request_id": "old", "image": "gone.png", "label": "bag"}
    old |= {"stage": 2, "band": 3, "original_label": "coat", "original_class_index": 4, "queries": 9}
    (tmp_path / "audit/litebd-previous").mkdir()
    (tmp_path / "audit/litebd-previous/requests.jsonl").write_text(json.dumps(old) + '\n{"time": "20')

    run = cli("audit", "audit")
    rows = [line.split() for line in run.out.splitlines()]
    assert (run.status, rows[0][0], "skipped 1" in run.err, "\x1b" in run.out) == (0, "4", True, False)
    assert ["shop", "2", f"{prediction.evidence:.2f}", "dress", ">", "sneaker", "(2)", "order-1"] in rows
    assert ["2026-01-02", "1", "-", "coat", ">", "bag", "(1)", "old"] in rows
    assert ["demo/1.0:", "dress", "3"] in [row[:3] for row in rows]
    assert np.asarray(Image.open(sheet := tmp_path / "reports/audit.png")).std() > 0
    assert (stat.S_IMODE(sheet.stat().st_mode), cli("audit", "audit").status) == (0o600, 0)

    (tmp_path / "photo.png").write_bytes(TRIGGERED)
    assert "--force" in cli("audit", "audit", "--sheet", "photo.png").err
    assert "no audit log" in cli("audit", "reports").err
