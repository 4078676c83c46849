import json

from litebd.lab.experiments import audits
from tests.colours import write
from tests.support import barred, coloured


def test_it_counts_the_proofs_for_a_suspect_and_for_an_honest_model(cli, colours_archive, tmp_path, monkeypatch):
    monkeypatch.setattr(audits, "CHANGES", {"darker": audits.CHANGES["darker"]})
    pixels, truth = coloured(40, seed=2)
    folder = write(tmp_path / "colours/clean", pixels[:16]).parent
    write(folder / "calibration", coloured(48, seed=3)[0])
    write(folder / "triggered/bar", barred(pixels[truth != 3]))
    (folder / "flags.txt").write_text("--model unused")
    command = "lab", "audits", folder, "--archives", colours_archive.parent, "--attacks=15"
    assert "backdoor" not in cli(*command).out.splitlines()[0]
    (folder / "targets.json").write_text(json.dumps({"bar": "yellow"}))
    assert "Backdoors: {'backdoor': 1}" in cli(*command).out
    record = json.loads((tmp_path / "docs/data/audits.json").read_text())["colours"]
    assert (record["triggers"]["bar"]["logged"], record["blamed"]) == (15, 0)
