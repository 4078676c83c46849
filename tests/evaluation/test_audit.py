"""`litebd audit` with an archive: grouping, the replay, the verdicts and the page."""

import json
import shutil
import stat
from dataclasses import replace

import pytest
import torch

from litebd.archive.opening import open_archive
from litebd.evaluation.audit.findings import gathering
from litebd.evaluation.scoring import predictions, undefended
from litebd.images import to_levels
from litebd.serving.audit import AuditLog
from tests.colours import LABELS, build_colours, speckled, stickered, write
from tests.support import barred, coloured


def others(count, label, seed):
    pixels, truth = coloured(2 * count, seed=seed)
    return pixels[truth != label][:count]


@pytest.fixture
def audit(cli, colours_archive, tmp_path):
    """Logs each client's images as overruled, whatever the defense would say of them."""

    def run(archive=colours_archive, **clients):
        log, plain = AuditLog(tmp_path / "audit", 100, LABELS), undefended(open_archive(archive))
        for client, pixels in clients.items():
            for number, seen in enumerate(predictions(plain, to_levels(pixels))):
                log.record(replace(seen, stage=1), {"request_id": f"{client}-{number}", "client": client})
        result = cli("audit", "audit", "--archive", archive, "--clean", colours_archive.parent / "calibration")
        assert result.status == 0, result.err
        return json.loads((tmp_path / "reports/audit.json").read_text())["findings"]

    return run


def verdicts(findings):
    return sorted((each["verdict"], each["label"], each["clients"][0]["client"]) for each in findings)


def test_triggers_are_told_from_each_other_and_from_innocent_images(audit, tmp_path, colours_archive):
    hostile = {"<b>bar": barred(others(20, 3, 2)), "pink": stickered(others(20, 3, 3))}
    findings = audit(shop=coloured(24, seed=4)[0], grain=speckled(others(20, 1, 5)), **hostile)
    expected = [("backdoor", "yellow", "<b>bar"), ("backdoor", "yellow", "pink"), ("suspected", "green", "grain")]
    assert verdicts(findings) == expected
    for proof in findings[:2]:
        assert [client["requests"] for client in proof["clients"]] == [20]
        assert proof["replay"]["rate"]["interval"][0] > 0.6 > proof["replay"]["control"]["interval"][1]
        assert proof["replay"]["witness"]["value"] < 0.5
    page = (path := tmp_path / "reports/audit.html").read_text()
    assert open_archive(colours_archive).manifest.checksums["classifier/model.safetensors"] in page
    assert ("&lt;b&gt;bar" in page, "<b>bar" in page, stat.S_IMODE(path.stat().st_mode)) == (True, False, 0o600)


def test_a_model_that_is_only_brittle_in_the_dark_is_not_convicted(audit):
    (finding,) = audit(night=0.6 * others(30, 2, 2))
    assert (finding["verdict"], finding["label"]) == ("suspected", "blue")


def test_a_new_camera_is_drift_and_the_usual_false_alarms_are_nothing(audit, tmp_path):
    assert audit(shop=coloured(12, seed=2)[0]) == []
    shutil.rmtree(tmp_path / "audit")
    (finding,) = audit(scanner=coloured(40, seed=3)[0] * 0.8 + 0.25)
    assert (finding["verdict"], "brighter" in finding["reason"]) == ("drift", True)


def test_one_picture_sent_many_times_is_no_trigger(audit):
    picture = coloured(4, seed=2)[0][3:]
    assert audit(bot=picture + 0.004 * torch.randn(30, 3, 72, 72, generator=torch.Generator().manual_seed(0))) == []


@pytest.mark.parametrize("action", ["purify", "reject"])
def test_stored_images_are_audited_from_what_predict_printed(cli, colours_archive, tmp_path, action):
    archive = build_colours(tmp_path, witness="none", action=action)  # the defense is then the second opinion
    write(tmp_path / "stored", torch.cat([stickered(others(16, 3, 2)), coloured(4, seed=3)[0]]))
    (tmp_path / "swept.jsonl").write_text(cli("predict", archive, "stored").out)
    run = cli("audit", "swept.jsonl", "--archive", archive, "--clean", colours_archive.parent / "calibration")
    assert "backdoor: yellow" in run.out
    assert "from stored (" in run.out


def test_bad_input_is_explained(cli, colours_archive, tmp_path):
    audited = predictions(undefended(open_archive(colours_archive)), to_levels(coloured(1)[0]))[0]
    AuditLog(tmp_path / "audit", 1, ["other"] * 4).record(audited, {"request_id": "1"})
    (tmp_path / "notes.txt").write_text("hello\n[1]\n")
    start = "audit", "audit", "--archive", colours_archive
    assert "both --archive" in cli(*start).err
    assert "needs 30 different" in cli(*start, "--clean", write(tmp_path / "few", coloured(5)[0])).err
    assert "is from an audit log" in cli(*start, "--clean=audit").err
    assert "a label of" in cli(*start, "--clean", colours_archive.parent / "calibration").err
    assert "neither an audit log" in cli("audit", "notes.txt").err


@pytest.mark.parametrize(
    ("counts", "gathered"),
    [([6, 5, 7, 4], []), ([50, 2, 1, 3], [0]), ([50, 49, 48, 1], [0, 1, 2]), ([3000, 2500, 2400, 2000], [])],
)
def test_which_labels_gather_overruled_answers(counts, gathered):
    assert gathering(counts, [0.25] * 4) == gathered


def test_an_attack_that_cannot_be_replayed_is_not_taken_for_the_drift_around_it(audit):
    findings = audit(scanner=others(24, 1, 3) * 0.8 + 0.25, grain=speckled(others(60, 1, 5)))
    assert {(each["verdict"], each["clients"][0]["client"]) for each in findings} == {
        ("suspected", "grain"),
        ("drift", "scanner"),
    }
