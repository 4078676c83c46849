"""Time the commands that users wait for, each in a process of its own, with its peak memory."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from litebd.images import find_images
from loadtest.hardware import RESULTS, save
from loadtest.tables import print_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--images", type=Path, required=True, help="10,000 small images in a folder a class, for the demo"
    )
    parser.add_argument("--photos", type=Path, required=True, help="32 photos or more")
    parser.add_argument("--output", type=Path, default=RESULTS)
    parser.add_argument("--port", type=int, default=18080)
    options = parser.parse_args()
    images, photos = options.images.resolve(), find_images([options.photos.resolve()])
    tenth, port = find_images([images])[::10], options.port
    commands: dict[str, list[object]] = {
        "--help": ["--help"],
        "archive: the demo": ["archive", "--model=demo", "--name=demo"],
        "archive --calibrate: the demo, 1,000 images": ["archive", "--model=demo", "--name=other", "--calibrate=tenth"],
        "inspect": ["inspect", "model_store/demo.mar"],
        "serve: until ready": ["serve", "model_store/demo.mar", f"--port={port}"],
        "stop": ["stop"],
        "predict: one file": ["predict", "model_store/demo.mar", tenth[0]],
        "predict: one 50-megapixel JPEG": ["predict", "model_store/demo.mar", "large.jpg"],
        "predict: 1,000 files": ["predict", "model_store/demo.mar", "tenth"],
        "predict: 10,000 files": ["predict", "model_store/demo.mar", images],
        "evaluate: 1,000 files": ["evaluate", "model_store/demo.mar", "--clean=tenth"],
        "archive: ResNet-50": ["archive", "--model=timm/resnet50.a1_in1k", "--name=resnet"],
        "predict: ResNet-50, 32 photos in one batch": ["predict", "model_store/resnet.mar", *photos[:32]],
        "archive: ViT-B/16": ["archive", "--model=google/vit-base-patch16-224", "--name=vit"],
        "predict: ViT-B/16, 4 photos": ["predict", "model_store/vit.mar", *photos[:4]],
    }
    rows = {}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "tenth").mkdir()
        for index, path in enumerate(tenth):
            (folder / "tenth" / f"{index}{path.suffix}").symlink_to(path)
        noise = np.random.default_rng(0).integers(0, 256, (1024, 1024, 3), np.uint8)
        Image.fromarray(np.tile(noise, (6, 8, 1))).save(folder / "large.jpg", quality=68)
        for name, arguments in commands.items():
            rows[name] = _run(arguments, folder)
    # The server's own processes outlive these two commands, and are not counted.
    peaks = {name: None if name.startswith(("serve", "stop")) else row["peak_mib"] for name, row in rows.items()}
    print_table(["Command", "Seconds", "Peak MiB"], [[name, row["seconds"], peaks[name]] for name, row in rows.items()])
    print(f"\nWrote {save(options.output, 'waits', torch.device('cpu'), {'rows': rows})}")


def _run(arguments: list[object], folder: Path) -> dict[str, float]:
    # Through a small process, because a direct child would report this process's peak if that were higher.
    start = time.perf_counter()
    command = [sys.executable, "-c", _MEASURE, *map(str, arguments)]
    peak = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout
    return {"seconds": round(time.perf_counter() - start, 2), "peak_mib": int(peak) // 1024}


_MEASURE = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "litebd", *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""

if __name__ == "__main__":
    main()
