import hashlib
import random
import resource
import stat
from collections import Counter
from types import SimpleNamespace

import pytest
import torch

from litebd.archive.settings import Settings
from litebd.errors import LiteBDError
from litebd.serving import sampling
from litebd.serving.sampling import Sample

SHAPE, DAY = (1, 8, 8), 86400


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(sampling, "MOST_IMAGES", 100)
    monkeypatch.setattr(sampling, "random", random.Random(0))
    torch.manual_seed(0)


def send(sample, count, client=None, stage=0):
    for _ in range(count):
        sample.offer(SimpleNamespace(original_pixels=torch.rand(SHAPE), stage=stage), client)


def held(folder, *clients):
    counts = Counter(path.name[:8] for path in folder.glob("*.png"))
    return [counts[hashlib.sha256(client.encode()).hexdigest()[:8]] for client in clients]


def test_workers_share_a_private_sample_within_its_cap(tmp_path):
    (folder := tmp_path / "sample").mkdir(0o700)
    (folder / "mine.png").write_text("not the server's")
    workers = [Sample(folder, 0.01, SHAPE) for _ in range(2)]
    for turn in range(20):
        send(workers[turn % 2], 10)
    assert 20 < workers[0].count() == workers[0].capacity
    assert sum(path.stat().st_size for path in folder.iterdir()) <= 10_000
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir() if path.stem != "mine"} == {0o600}
    assert (folder / "mine.png").exists()


def test_early_and_late_requests_have_the_same_chance_until_weeks_pass(tmp_path, monkeypatch):
    sample, now = Sample(tmp_path, 1, SHAPE), sampling.time.time()
    send(sample, 500)
    early = {*tmp_path.glob("*.png")}
    send(sample, 500)
    assert 35 < len(early & {*tmp_path.glob("*.png")}) < 65
    monkeypatch.setattr(sampling.time, "time", lambda: now + 60 * DAY)
    send(sample, 300)
    assert len(early & {*tmp_path.glob("*.png")}) < 5


def test_a_flooding_client_keeps_no_more_than_the_others_together(tmp_path):
    sample = Sample(tmp_path, 1, SHAPE)
    for _ in range(15):
        send(sample, 100, "flood")
        send(sample, 1, "shop")
        send(sample, 1, "lab")
    flood, *others = held(tmp_path, "flood", "shop", "lab")
    assert 10 < flood <= max(20, sum(others))


def test_a_small_client_that_sends_triggers_gains_no_room(tmp_path):
    sample = Sample(tmp_path, 1, SHAPE)
    for _ in range(40):
        send(sample, 32, "shop")
        send(sample, 1, "mallory", stage=1)
    assert held(tmp_path, "shop")[0] > 90


def test_an_image_sent_many_times_is_kept_once(tmp_path):
    sample, prediction = Sample(tmp_path, 1, SHAPE), SimpleNamespace(original_pixels=torch.rand(SHAPE), stage=0)
    for number in range(50):
        sample.offer(prediction, str(number))
    assert sample.count() == 1


def test_a_full_disk_fails_no_request_and_leaves_no_half_image(tmp_path, caplog):
    sample, limits = Sample(tmp_path, 1, SHAPE), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, limits[1]))
    try:
        send(sample, 5)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert ([path.name for path in tmp_path.iterdir()], caplog.text.count("cannot be written")) == ([".litebd-lock"], 1)
    send(sample, 1)
    assert (sample.count(), sample.folder.failure) == (1, None)


def test_it_is_off_by_default_and_never_holds_the_audit_log():
    assert Settings().sample_dir is None
    with pytest.raises(LiteBDError, match="outside sample_dir"):
        Settings.parse({"sample_dir": "traffic", "audit_dir": "traffic/audit"})
