"""`litebd config` and `litebd serve`, with several archives and with edits."""

import json
import shutil
from pathlib import Path

import pytest

from litebd.files import serving_file
from litebd.serving.config import Config, Ports, edited_files
from litebd.serving.properties import read_properties
from litebd.serving.server import Server
from tests.cli.test_guides import free_port_range
from tests.support import TRIGGERED, post


@pytest.fixture
def archive(demo_archive, cli):
    shutil.copy(demo_archive, "demo.mar")
    assert cli("config", "demo.mar").status == 0
    return Path("demo.mar")


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def configured(archive):
    config = Config.of([(archive, "demo")])
    for path in edited_files([archive]):
        config = config.edited(path)
    return config


def test_two_versions_are_served_together_as_their_files_say(archive, cli, tmp_path, monkeypatch):
    flags = "--model demo --name demo --version 2.3 --export-path next --set action=reject"
    assert cli("archive", *flags.split()).status == 0
    edit("next/demo.config.properties", '"batchSize": 32', '"batchSize": 4')
    port = free_port_range()
    assert cli("config", archive, "--port", port).status == 0
    server = Server(tmp_path, Ports.starting_at(port))
    # Nothing is taken from the working folder, and an empty list of GPUs means none to TorchServe too.
    for planted in ("ts.py", "psutil.py", "org/pytorch/serve/ModelServer.class"):
        Path(planted).parent.mkdir(parents=True, exist_ok=True)
        Path(planted).write_text("raise SystemExit('planted')")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    try:
        assert cli("serve", archive, "next/demo.mar").status == 0
        assert server.process().environ()["CUDA_VISIBLE_DEVICES"] == "-1"
        names = ("demo", "demo/1.0", "demo/2.3")
        assert [server.describe(name)["batchSize"] for name in names] == [32, 32, 4]
        assert [post(server, name, TRIGGERED).status_code for name in names] == [200, 200, 422]
    finally:
        server.stop()
    assert "one folder" in cli("config", archive, "next/demo.mar").err
    assert "two archives are demo, version 1.0" in cli("config", archive, archive).err
    shutil.copy("next/demo.mar", "next.mar")
    assert cli("config", archive, "next.mar").status == 0
    assert list(json.loads(read_properties(Path("demo+next.config.properties"))["models"])["demo"]) == ["1.0", "2.3"]


def test_edits_to_a_copy_of_the_projects_file_apply_and_a_strangers_do_not(archive):
    Path("config.properties").write_text("disable_token_authorization=true\n")
    assert configured(archive).values["disable_token_authorization"] == "false"
    shutil.copy(serving_file("config.properties"), "config.properties")
    edit("config.properties", '"batchSize": 32', '"batchSize": 8')
    edit("config.properties", "job_queue_size=256", "job_queue_size = 64")
    edit("demo.config.properties", '"maxBatchDelay": 2', '\\\r\n  "maxBatchDelay": 9')
    config = configured(archive)
    tuning = config.models[0].tuning
    assert (tuning["batchSize"], tuning["maxBatchDelay"], config.values["job_queue_size"]) == (8, 9, "64")


def test_an_earlier_releases_file_gains_the_memory_bounds(archive):
    flags = "-Dlog4j.configurationFile=file:///gone/handlers/log4j2.xml -XX:+UseG1GC -XX:TieredStopAtLevel=1 -Xmx2g"
    Path("demo.config.properties").write_text(f"\ufeffvmargs={flags}\n")
    values = configured(archive).values
    assert (values["prefer_direct_buffer"], values["vmargs"].endswith("-XX:+UseG1GC -Xmx2g")) == ("true", True)
    assert [part in values["vmargs"] for part in ("noPreferDirect", "gone", "SerialGC")] == [True, False, False]


def test_config_keeps_an_edited_file(archive, cli):
    edit("demo.config.properties", "=256", "=64")
    assert "--force" in cli("config", archive).err
    assert "--force" in cli("config", archive, "--output", archive).err
    assert configured(archive).values["job_queue_size"] == "64"
    assert (cli("config", archive, "--force").status, configured(archive).values["job_queue_size"]) == (0, "256")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"batchSize": 32', '"batchSize": 0', "batchSize must be"),
        ('"batchSize": 32', '"batchSize" 32', "models is not JSON"),
        ('"responseTimeout": 120', '"responseTimeout": 300', "ignores responseTimeout"),
        ('"responseTimeout": 120', '"startupTimeout": 600', "ignores startupTimeout"),
        ("job_queue_size=256", "default_startup_timeout=600", "ignores default_startup_timeout"),
        ("inference_address=http:", "inference_address=https:", "plain HTTP"),
        ("-Xmn64m", "-XX:Nonsense", "Unrecognized VM option 'Nonsense'"),
    ],
)
def test_a_bad_edit_ends_in_one_line(archive, cli, old, new, cause):
    edit("demo.config.properties", old, new)
    run = cli("serve", archive, "--port", free_port_range())
    assert (run.status, run.err.count("\n"), cause in run.err) == (1, 1, True), run.err


def test_a_gpus_uuid_and_a_flipped_bit_end_in_one_line(archive, cli, monkeypatch):
    def failure():
        run = cli("serve", archive, "--port", free_port_range())
        assert (run.status, run.err.count("\n")) == (1, 1)
        return run.err

    with monkeypatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "GPU-8932f937")
        assert "CUDA_VISIBLE_DEVICES only as numbers" in failure()
    whole = archive.read_bytes()
    # In the middle, and in the first member's own header, which only Java reads.
    for position, cause in ((len(whole) // 2, "is damaged"), (15, "ZipException")):
        archive.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        assert cause in failure()
