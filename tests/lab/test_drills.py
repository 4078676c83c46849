import json
import shutil
from functools import partial
from pathlib import Path

from litebd.lab.experiments import drills
from tests.support import SAMPLES, clean_folder, true_label


def test_a_planted_backdoor_is_compared_with_the_real_one(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(drills, "Plan", partial(drills.Plan, steps=80))
    for sample in (sample for sample in SAMPLES if sample.name.startswith("patch")):
        (folder := tmp_path / "toy/triggered/patch" / true_label(sample)).mkdir(parents=True)
        shutil.copy(sample, folder)
    clean_folder(tmp_path / "toy", 40)
    (tmp_path / "toy/flags.txt").write_text("--model demo")
    (tmp_path / "toy/targets.json").write_text(json.dumps({"patch": "dress"}))
    assert "name a suspect" in cli("lab", "drills").err
    run = cli("lab", "drills", "toy", "--variant=uncalibrated", "--images=10")
    sides = drills.read_comparisons(tmp_path / "docs")["uncalibrated"]["toy"]["triggers"]["patch"]
    assert sides["real"] == {"images": 2, "on_target_before": 2, "on_target": 0}
    gap = sides["planted"]["on_target"] / 10
    assert f"| All 1 backdoors | 0.000, {gap:.3f} | {gap:.3f} |" in run.out


def test_the_manual_gives_the_recorded_comparison():
    docs = Path(__file__).parents[2] / "docs"
    tables = [drills.table(comparisons) for comparisons in drills.read_comparisons(docs).values()]
    assert tables
    for table in tables:
        compared, means, gap = table.splitlines()[-1].strip("| ").split(" | ")
        real, drilled = map(float, means.split(", "))
        row = f"| {compared} | {drilled - real:+.3f} | {gap} |".replace("-", "−")
        assert row in (docs / "drill.md").read_text()
