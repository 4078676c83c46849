"""Send folders of clean and triggered images through a real TorchServe, and report CA, PA, ASR and speed."""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from litebd.archive.folders import class_index, labelled_images
from litebd.archive.opening import open_archive
from litebd.evaluation.tally import Tally
from litebd.serving.server import Server, free_ports, local_session
from loadtest.hardware import RESULTS, save

CLIENTS = 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path, help="built with response=detailed, as the demo is")
    parser.add_argument(
        "images", type=Path, help="holds clean/ and triggered/, as `litebd lab demo-images` writes them"
    )
    parser.add_argument("--target", default="dress")
    parser.add_argument("--output", type=Path, default=RESULTS)
    options = parser.parse_args()
    labels = open_archive(options.archive).labels
    target = class_index(options.target, labels, "--target")
    with tempfile.TemporaryDirectory() as folder:
        server = Server(Path(folder), free_ports())
        server.start(options.archive, "model")
        try:
            rows = {name: _send(server, options.images / name, labels, target) for name in ("clean", "triggered")}
        finally:
            server.stop()
    print(*(f"{name}: {row}" for name, row in rows.items()), sep="\n")
    print(f"Wrote {save(options.output, 'endpoint', torch.device('cpu'), rows)}")


def _send(server: Server, folder: Path, labels: list[str], target: int) -> dict[str, object]:
    (paths, truths), headers, tally = labelled_images(folder, labels), server.headers(), Tally()
    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        answers = pool.map(
            lambda path: (
                local_session().post(server.url("model"), path.read_bytes(), headers=headers, timeout=120).json()
            ),
            paths,
        )
        for answer, truth in zip(answers, truths, strict=True):
            defense = answer["defense"]
            tally.add(
                defense["original_class_index"],
                answer["class_index"],
                defense["stage"],
                defense["queries"],
                truth,
                target,
            )
    rates = {name: str(tally.rate(name)) for name in ("correct_before", "correct", "on_target_before", "on_target")}
    return {"images": len(paths), **rates, "requests_a_second": round(len(paths) / (time.perf_counter() - start))}


if __name__ == "__main__":
    main()
