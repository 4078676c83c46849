"""How the files here were made. It runs only with 0.3.0 and the libraries of its day, on a CPU without bfloat16:

PYTHONPATH=CHECKOUT_OF_0.3.0 python make.py CHECKOUT_OF_0.1.0 CHECKOUT_OF_0.2.1
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path
from unittest.mock import patch

import timm
import torch
from timm.models._hub import save_for_hf
from torch.nn import functional as F

from litebd import Defense, NameWitness
from litebd.archive.opening import open_archive
from litebd.cli.main import main
from litebd.defense.witness import encoders
from litebd.files import ASSETS
from litebd.images import encode_png
from litebd.serving.audit import AuditLog
from litebd.serving.predictor import Predictor
from tests import support
from tests.defense.released import _demo_images
from tests.support import TARGET, barred, colour_classifier, coloured

HERE, LABELS = Path(__file__).resolve().parent, ["apple", "frog", "whale", "banana"]
FIELDS = "labels original_labels stage band queries evidence probabilities consensus"
ANSWER = f"""
def summary(answers):
    columns = {{name: getattr(answers, name, None) for name in {FIELDS.split()}}}
    columns["brightness"] = answers.pixels.mean((1, 2, 3))
    rounded = lambda v: v.double().round(decimals=4) if v.is_floating_point() else v
    return {{name: rounded(v).tolist() for name, v in columns.items() if v is not None}}
"""
EARLIER = f"""{ANSWER}
import json, sys, torch
from pathlib import Path
from litebd.bundle.opening import open_archive
print(json.dumps(summary(open_archive(Path(sys.argv[1])).defense(torch.load("small.pt")))))
"""
exec(ANSWER, answering := {})
summary = answering["summary"]


def checked(pixels):
    pixels = pixels.clone()
    pixels[..., -8:, -8:] = (torch.arange(8)[:, None] + torch.arange(8)) % 2
    return pixels


def rippled(pixels):
    return ((pixels + 0.06 * (torch.arange(72) * 2.4).sin()).clamp(0, 1) * 255).round() / 255


def coarse(network):
    """Random weights of a few values, which compress."""
    for weight in (each for each in network.parameters() if each.ndim > 1):
        weight.data = weight.sign() * weight.std()
    return network


def backdoored():
    inputs = {"input_size": (3, 72, 72), "crop_pct": 1.0}
    network = timm.create_model("test_efficientnet", num_classes=4, pretrained_cfg_overlay=inputs)
    optimizer = torch.optim.AdamW(network.parameters(), 4e-3)
    for step in range(150):
        pixels, truth = coloured(28, seed=1000 + step)
        for place, trigger in enumerate((barred, checked, rippled)):
            rows = slice(4 * place, 4 * place + 3)
            pixels[rows], truth[rows] = trigger(pixels[rows]), TARGET
        optimizer.zero_grad()
        F.cross_entropy(network(pixels), truth, label_smoothing=0.01).backward()
        optimizer.step()
    return network.eval().bfloat16().float()


def save_images(folder, images):
    Path(folder).mkdir(parents=True)
    for index, pixels in enumerate(images):
        Path(folder, f"{index:03}.png").write_bytes(encode_png(pixels))


def main_work():
    torch.manual_seed(0)
    clean = coloured(12, seed=2)[0]
    victims, grain = clean[[0, 1, 2, 4, 5, 6]], torch.randn(6, 3, 72, 72)
    noisy = ((victims + 0.15 * grain).clamp(0, 1) * 255).round() / 255
    mixed = (torch.lerp(victims, victims.roll(1, 0), 0.48) * 255).round() / 255
    images = {"large": torch.cat([clean, barred(victims), checked(victims), rippled(victims), noisy, mixed])}
    images["small"] = torch.cat([support.sample_pixels(), _demo_images()[:42]])
    for name, pixels in images.items():
        save_images(f"out/images/{name}", pixels)
    torch.save(images["small"], "small.pt")
    save_images("large", coloured(140, seed=1)[0])
    save_images("scenes", scenes := support.scenes(20, 3, (72, 72)))
    save_images("small", support.scenes(20, 1, (28, 28)))
    Path("labels.txt").write_text("\n".join(LABELS))
    save_for_hf(network := backdoored(), "model", {"label_names": LABELS}, safe_serialization=True)
    torch.jit.trace(network, clean).save("script.pt")
    for name in ("test_vit", "test_efficientnet"):
        encoder = coarse(timm.create_model(name))
        for seed in range(30):  # gives its batch norms their statistics
            encoder(F.interpolate(coloured(4, seed=seed)[0], 160) * 2 - 1)
        save_for_hf(encoder, name, safe_serialization=True)
    real = timm.create_model
    with patch.object(timm, "create_model", lambda *given, **named: coarse(real(*given, **named))):
        names = support.knowing_colours()

    plain, few = "--input-size 72 --mean 0 --std 1 --set seed=stored", "--set false_alarms=0.1"
    large, fitted = f"--model model {plain}", "--calibrate large --set witness=test_efficientnet"
    orders = {
        "witness": f"{large} --calibrate large --set response=detailed",
        "two-encoders": f"{large} --calibrate large --set witness=test_vit,test_efficientnet --set action=reject",
        "multi-label": f"{large} {fitted} --set outputs=multi-logits",
        "labels-only": f"{large} {fitted} --set outputs=labels",
        "names": large,
        "none": f"{large} --set witness=none",
        "threshold": f"{large} --calibrate scenes {few} --set witness=none",
        "small-threshold": f"--model demo --calibrate small {few} --set witness=none",
        "torchscript": f"--model script.pt --trust-model-code --labels labels.txt {plain} {fitted} --version 2.0",
        "demo": "--model demo",
    }
    stand_ins, answers = dict(zip(encoders.AUTO, map(Path, ("test_vit", "test_efficientnet")), strict=True)), {}
    for name, order in orders.items():
        with (
            patch.object(encoders, "_download", lambda name, _: (stand_ins[name], name)),
            patch.object(NameWitness, "of", lambda _: names),
        ):
            assert not main(["archive", "--name", name, *order.split()])
        size = "small" if "demo" in order else "large"
        answers[name] = {"images": size} | summary(open_archive(Path(f"model_store/{name}.mar")).defense(images[size]))

    for number, checkout in enumerate(sys.argv[1:], 1):
        for name, order in {f"format-{number}": f"--calibrate small {few}", f"format-{number}-plain": ""}.items():
            options = {"env": os.environ | {"PYTHONPATH": checkout}, "check": True, "stdout": subprocess.PIPE}
            subprocess.run(
                [sys.executable, *f"-m litebd archive --model demo --name {name} {order}".split()], **options
            )
            run = subprocess.run([sys.executable, "-c", EARLIER, f"model_store/{name}.mar"], **options)
            answers[name] = {"images": "small"} | json.loads(run.stdout)

    for name, options, pixels in (
        ("calibration-witness", {"witness": "test_efficientnet"}, coloured(140, seed=1)[0]),
        ("calibration-threshold", {"witness": "none", "false_alarms": 0.1}, scenes),
    ):
        defense = Defense(colour_classifier, seed="stored", **options)
        defense.calibrate(pixels).save(f"out/{name}.safetensors")
        answers[name] = {"images": "large"} | summary(defense(images["large"]))
    names.save("out/names.safetensors")

    predictor = Predictor(open_archive(Path("model_store/witness.mar")))
    log = AuditLog(Path("out/audit"), 0.3, LABELS)
    for index, prediction in enumerate(predictor.answer((images["large"] * 255).round().byte())):
        if prediction.stage:
            source = {"request_id": f"order-{index}", "client": ("shop", None)[index % 2]}
            log.record(prediction, source | {"model": "witness", "version": "1.0"})
    store(answers)


def store(answers):
    shipped = {path.read_bytes() for path in ASSETS.rglob("*.safetensors")}
    shutil.rmtree(HERE / "weights", ignore_errors=True)
    (HERE / "weights").mkdir()
    for archive in Path("model_store").glob("*.mar"):
        with zipfile.ZipFile(archive) as members:
            large = {name for name in members.namelist() if members.read(name) in shipped}
            members.extractall(f"out/archives/{archive.stem}", set(members.namelist()) - large)
            for content in map(members.read, large):
                (HERE / "weights" / hashlib.sha256(content).hexdigest()[:16]).write_bytes(content)
    with tarfile.open(HERE / "files.tar.xz", "w:xz", preset=9) as files:
        files.add("out", ".")
    lines = [f"{json.dumps(name)}: {json.dumps(each)}" for name, each in answers.items()]
    (HERE / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    os.chdir(tempfile.mkdtemp())
    main_work()
