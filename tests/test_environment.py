"""Which Python `make` uses, with stand-ins that only say their version."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
STAND_IN = """#!{python}
import pathlib, shutil, sys
if sys.argv[1] == "-c":
    sys.version_info, sys._base_executable = {version}, __file__
    exec(sys.argv[2])
else:
    shutil.rmtree(".venv", ignore_errors=True)
    pathlib.Path(".venv/bin").mkdir(parents=True)
    shutil.copy(__file__, ".venv/bin/python")
    pathlib.Path(".venv/bin/pip").write_text('#!/bin/sh\\necho "pip $*"')
    pathlib.Path(".venv/bin/pip").chmod(0o755)
"""


@pytest.fixture
def prepare(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    for name in (".python-version", "pyproject.toml"):
        shutil.copy2(ROOT / name, tmp_path)
    (tools := tmp_path / "bin").mkdir()
    for name in ("sh", "cat", "touch"):
        (tools / name).symlink_to(shutil.which(name))

    def run(purpose, **pythons):
        for name, version in pythons.items():
            (path := tools / name.replace("_", ".")).write_text(STAND_IN.format(python=sys.executable, version=version))
            path.chmod(0o755)
        options = {"cwd": tmp_path, "env": {"PATH": str(tools), "HOME": str(tmp_path)}, "text": True}
        return subprocess.run(["sh", "scripts/environment.sh", purpose], capture_output=True, **options)

    return run


def test_serving_takes_3_15_and_testing_asks_for_3_14_and_then_replaces_it(prepare):
    first = prepare("serving", python3=(3, 15)).stdout
    assert ("Python 3.15" in first, first.endswith("--editable .\n")) == (True, True)
    assert prepare("serving").stdout == ""

    refused = prepare("testing")
    assert (refused.returncode, refused.stderr.count("\n"), "Python 3.14 is needed" in refused.stderr) == (1, 1, True)

    second = prepare("testing", python3_14=(3, 14)).stdout
    assert ("Python 3.14" in second, ".[dev]" in second) == (True, True)
    assert prepare("serving").stdout == prepare("testing").stdout == ""


def test_an_older_python_is_refused(prepare):
    assert "Python 3.14 is needed" in prepare("serving", python3=(3, 12)).stderr
