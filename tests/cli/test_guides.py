"""The commands and code in the README and the guide, run as written."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import timm
import torch

from litebd.serving.server import Server, free_ports
from tests.support import photo

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run_script(script, folder, **variables):
    """On a free port, and with any server stopped afterwards."""
    port = free_port_range()
    script = re.sub(r"(litebd serve \S+)", rf"\1 --port {port}", script).replace("8080", str(port))
    environment = (
        os.environ
        | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "127.0.0.1"}
        | variables
    )
    try:
        run = subprocess.run(
            ["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True, timeout=900
        )
    finally:
        Server(folder).stop()
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def free_port_range():
    return 20_000 + free_ports().inference % 2000 * 5  # below the ports that the kernel hands out


def test_the_readmes_python(capsys):
    (code,) = blocks("README.md", "python")
    exec(code, {})
    assert capsys.readouterr().out == "tensor([3]) tensor([7])\n"


def test_make_serve_prints_a_curl_command_that_works(tmp_path):
    """The recipe as make expands it, less the install, with the built wheel in place of the checkout."""
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT],
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name.split("/")[0].split("-")[0] for name in wheel.namelist()} == {"litebd"}
        assert sum(item.file_size for item in wheel.infolist() if "/assets/" in item.filename) < 10e6
        wheel.extractall(tmp_path / "site")
    assert blocks("README.md", "sh")[0].split()[:2] == ["make", "serve"]
    recipe = subprocess.check_output(
        ["make", "-ns", "-o", "java", "-o", "install-serving", "serve"], cwd=ROOT, text=True
    )
    script = recipe.replace(".venv/bin/", "").replace(" --port 8080", " | tee printed") + 'eval "$(tail -n 1 printed)"'
    printed = run_script(
        script.replace('"model_store/demo.mar"', "model_store/demo.mar"), tmp_path, PYTHONPATH=str(tmp_path / "site")
    )
    assert re.findall(r'"verdict": "(\w+)"', printed) == ["unchanged", "purified", "purified", "purified"]
    assert str(tmp_path / "site/litebd/assets/demo") in printed


@pytest.mark.parametrize("published", [False, pytest.param(True, marks=pytest.mark.hub)])
def test_the_guide_to_your_own_model(tmp_path, published):
    script = "".join(blocks("docs/your-model.md", "sh"))
    if not published:
        network = timm.create_model("test_resnet")
        network.fc.weight.data.zero_()  # a random network's answers would look like a backdoor's
        network.fc.bias.data = torch.linspace(0, 5, 1000)
        timm.models._hub.save_for_hf(network, tmp_path / "local", safe_serialization=True)
        config = tmp_path / "local/config.json"
        config.write_text(config.read_text().replace("160", "32"))
        script = script.replace("timm/resnet18.a1_in1k", "local").replace(
            "--calibrate", "--set witness=none --calibrate"
        )
        script = re.sub("litebd drill .*", r"\g<0> --steps 2 --images 1", script)
        script = re.sub("litebd (drill|evaluate) .*", r"\g<0> --changed 1", script)
    for folder, seeds in (("calibration", range(140)), ("held-out", range(140, 160))):
        (tmp_path / "images" / folder).mkdir(parents=True)
        for seed in seeds:
            photo(seed=seed).save(tmp_path / "images" / folder / f"{seed}.jpg")
    shutil.copy(tmp_path / "images/held-out/140.jpg", tmp_path / "photo.jpg")
    printed = run_script(script, tmp_path)
    assert "140 clean images" in printed
    assert "answers changed" in printed
    assert len(json.loads((tmp_path / "reports/mine-drill.json").read_text())["triggers"]) == 12
    assert '"verdict"' in printed
