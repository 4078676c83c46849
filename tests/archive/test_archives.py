import json
import signal
import subprocess
import sys
import zipfile
from unittest.mock import Mock

import pytest

from litebd.archive import building, packing
from litebd.archive.opening import open_archive
from litebd.archive.reading import read_manifest
from litebd.errors import LiteBDError
from litebd.serving.predictor import Predictor
from litebd.suspect import classifier, trial
from tests.support import CLEAN, TRIGGERED, build_demo, clean_folder, demo_network, save_script

# Imports only from the unpacked archive, and only the packages that it lists.
ISOLATED = """
import sys, types, yaml
sys.path[:] = [path for path in sys.path if path != {checkout!r}]
sys.modules.update(dict.fromkeys(["timm", "torchvision", "spandrel", "requests", "jinja2", "huggingface_hub", "cv2"]))
sys.modules.update(dict.fromkeys(["tqdm", "transformers", "tokenizers"]))
from unittest.mock import MagicMock
from litebd_handler import Handler
config = yaml.safe_load(open("model-config.yaml"))
context = MagicMock(system_properties={{"model_dir": ".", "gpu_id": None, "batch_size": 8}}, model_yaml_config=config)
handler = Handler()
handler.initialize(context)
print(handler.handle([{{"body": {image!r}}}], context)[0].decode(), sys.modules["litebd"].__file__)
"""


def test_the_archive_runs_without_the_project(demo_archive, tmp_path, request):
    with zipfile.ZipFile(demo_archive) as contents:
        contents.extractall(tmp_path)
        assert not [name for name in contents.namelist() if name.startswith(("litebd/lab", "litebd/evaluation"))]
    script = ISOLATED.format(checkout=str(request.config.rootpath), image=TRIGGERED)
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert '"label": "sneaker"' in run.stdout
    assert str(tmp_path) in run.stdout


def test_a_failed_build_leaves_the_old_archive(tmp_path, monkeypatch):
    (tmp_path / "demo.mar").write_text("old")
    monkeypatch.setattr(packing.sys, "executable", "/no/such/python")
    with pytest.raises(OSError, match="python"):
        build_demo(tmp_path, force=True)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("demo.mar", "old")]


@pytest.mark.parametrize(
    ("member", "old", "new", "message"),
    [
        ("labels.json", b"dress", b"frock", "labels.json is missing or changed"),
        ("model-config.yaml", b"  format: 4\n", b"  format: 5\n", "upgrade litebd"),
        ("model-config.yaml", b"- mirrored", b"- sideways", "upgrade litebd"),
        ("detector.safetensors", b"head.bias", b"head.bIas", "detector.safetensors is missing or changed"),
        ("model-config.yaml", b" bands:", b" bnads:", "did you mean 'bands'"),
        ("model-config.yaml", b"litebd:\n", b"[", "damaged"),
    ],
)
def test_damage_is_named(demo_archive, rewritten, member, old, new, message):
    with pytest.raises(LiteBDError, match=message):
        open_archive(rewritten(demo_archive, member, old, new))


def test_a_calibration_is_tied_to_its_settings_but_not_the_seed(tmp_path, rewritten):
    clean = clean_folder(tmp_path)
    archive = build_demo(tmp_path, calibration=clean, false_alarms=0.1)
    reseeded = open_archive(rewritten(archive, "model-config.yaml", b"seed: demo", b"seed: other"))
    assert reseeded.defense.calibration.model_dump() == read_manifest(archive).calibration.model_dump()
    assert reseeded.defense.calibration.images == 20
    with pytest.raises(LiteBDError, match="stale"):
        open_archive(rewritten(archive, "model-config.yaml", b"bands: 50", b"bands: 40"))

    (clean / "0.png").write_bytes((clean / "1.png").read_bytes())
    with pytest.raises(LiteBDError, match="at least 20 different"):
        build_demo(tmp_path, calibration=clean, false_alarms=0.1)


def test_a_program_in_someone_elses_archive_needs_trust(cli, tmp_path, monkeypatch):
    save_script(demo_network(), tmp_path / "m.pt")
    cli("archive", "--model=m.pt", "--name=m", "--input-size=28", "--mean=0", "--std=1", "--trust-model-code")
    archive = tmp_path / "model_store/m.mar"
    assert Predictor(open_archive(archive)).predict([CLEAN])[0].index == 7
    monkeypatch.setenv("LITEBD_CACHE", str(tmp_path / "another user"))
    with pytest.raises(LiteBDError, match="--trust-model-code"):
        open_archive(archive)
    assert Predictor(open_archive(archive, trusted=True)).predict([CLEAN])[0].index == 7


def test_a_build_replaces_nothing_that_is_not_its_own(cli, tmp_path):
    (tmp_path / "model_store").mkdir()
    archive, config = tmp_path / "model_store/shop.mar", tmp_path / "model_store/shop.config.properties"
    archive.write_text("someone's")
    command = ("archive", "--model=demo", "--name=shop")
    assert "--force" in cli(*command).err
    assert archive.read_text() == "someone's"
    assert cli(*command, "--force").status == 0
    assert archive.stat().st_mode & 0o777 == 0o600
    assert cli(*command).err == ""
    config.write_text(edited := config.read_text().replace("8080", "8090"))
    assert "kept" in cli(*command).err
    assert config.read_text() == edited


def test_a_converted_archive_keeps_its_version_and_is_loaded_once(cli, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "stock.mar", "w") as stock:
        model = {"serializedFile": "m.pt", "handler": "own.py", "modelVersion": "2.3"}
        stock.writestr("MAR-INF/MANIFEST.json", json.dumps({"model": model}))
        stock.write(save_script(demo_network(), tmp_path / "m.pt"), "m.pt")
    loader = Mock(wraps=classifier.load_network)
    for module in (classifier, trial):
        monkeypatch.setattr(module, "load_network", loader)
    cli("archive", "--model=stock.mar", "--name=m", "--input-size=28", "--mean=0", "--std=1", "--trust-model-code")
    with zipfile.ZipFile(tmp_path / "model_store/m.mar") as built:
        assert json.loads(built.read("MAR-INF/MANIFEST.json"))["model"]["modelVersion"] == "2.3"
    assert (read_manifest(tmp_path / "model_store/m.mar").version, loader.call_count) == ("2.3", 1)


def test_sigterm_leaves_nothing(cli, tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    monkeypatch.setattr(building, "pack", lambda *_: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit, match="143"):
        cli("archive", "--model=demo", "--name=m")
    assert [*(tmp_path / "model_store").iterdir(), *(tmp_path / "tmp").glob("tmp*")] == []
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
