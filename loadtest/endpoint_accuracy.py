"""Send folders of clean and triggered images through a real TorchServe, and report CA, PA, ASR and speed."""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from litebd.archive.folders import labelled_images
from litebd.archive.opening import open_archive
from litebd.evaluation.tally import Tally
from litebd.evaluation.targets import Target, read_target
from litebd.serving.predictor import Predictor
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
    predictor = Predictor(open_archive(options.archive))
    kind = predictor.labels, predictor.multi_label
    target = read_target(options.target, *kind)
    with tempfile.TemporaryDirectory() as folder:
        server = Server(Path(folder), free_ports())
        server.start(options.archive, "model")
        try:
            rows = {name: _send(server, options.images / name, *kind, target) for name in ("clean", "triggered")}
        finally:
            server.stop()
    print(*(f"{name}: {row}" for name, row in rows.items()), sep="\n")
    print(f"Wrote {save(options.output, 'endpoint', torch.device('cpu'), rows)}")


def _send(server: Server, folder: Path, labels: list[str], multi_label: bool, target: Target) -> dict[str, object]:
    (paths, truths), headers, tally = labelled_images(folder, labels, multi_label), server.headers(), Tally(len(labels))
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
            before, after = defense["original_class_index"], answer["class_index"]
            if multi_label:
                before, after = (
                    frozenset(map(labels.index, on)) for on in (defense["original_labels"], answer["labels"])
                )
            tally.add(before, after, defense["stage"], defense["queries"], truth, target)
    rates = {name: str(tally.rate(name)) for name in ("correct_before", "correct", "on_target_before", "on_target")}
    return {"images": len(paths), **rates, "requests_a_second": round(len(paths) / (time.perf_counter() - start))}


if __name__ == "__main__":
    main()
