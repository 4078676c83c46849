"""Time archives in process: on files against `rule: none`, and on pixels against the authors' procedure."""

import argparse
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from litebd.archive.contents import Contents
from litebd.archive.opening import choose_device, open_archive
from litebd.serving.predictor import Prediction, Predictor
from litebd.speedups.heap import reuse_freed_memory
from loadtest.hardware import RESULTS, save
from loadtest.subjects import Subject, add_subject_options, subjects_in
from loadtest.tables import print_table
from loadtest.traffic import SHARES, passes

Row = dict[str, Any]
_BATCH = 32


@torch.no_grad()
def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_subject_options(parser)
    parser.add_argument("--seconds", type=float, default=2, help="the least for each figure")
    parser.add_argument("--realesrgan", type=Path, help="its weights; without them, random ones, which take as long")
    parser.add_argument("--device")
    parser.add_argument("--output", type=Path, default=RESULTS)
    options = parser.parse_args(argv)
    reuse_freed_memory()
    device = choose_device(options.device)
    from_files, decoded, on_pixels = [], [], []
    for subject in subjects_in(options.folder, options.only):
        model = {"model": f"{subject.title}, {subject.side}×{subject.side}"}
        none, defended = (open_archive(subject.folder / f"{name}.mar", str(device)) for name in ("none", "defended"))
        from_files += [
            model | row for row in _from_files(subject, Predictor(none), Predictor(defended), options.seconds)
        ]
        if device.type == "cuda":
            decoded += [model | row for row in _decoded(subject, none, defended, options.seconds)]
        if not find_spec("realesrgan"):
            print("The authors' procedure is NOT MEASURED; `make install` fetches its packages.")
        elif subject.folder.name != "vit":
            from loadtest.authors import against_the_authors

            on_pixels += [model | row for row in against_the_authors(subject, defended, options.realesrgan)]
    _print(from_files, on_pixels)
    if decoded:
        print_table(
            ["Model", "Batch", "Triggered", "Images a second", "`rule: none`"], [[*r.values()] for r in decoded]
        )
    result = {"random_realesrgan": not options.realesrgan, "from_files": from_files, "on_pixels": on_pixels}
    print(f"\nWrote {save(options.output, 'bench', device, result | {'decoded': decoded})}")


def _from_files(subject: Subject, none: Predictor, defended: Predictor, seconds: float) -> list[Row]:
    rows = []
    for size, traffic in subject.traffic.items():
        for predictor in (none, defended):  # warms up
            predictor.predict(path.read_bytes() for path in (traffic.clean[-1], traffic.triggered[0]))
        bare = _timed(none, traffic.clean[:_BATCH], seconds)["ms"]
        for share in SHARES:
            row = _timed(defended, traffic.mixed(share), seconds)
            rows.append({"files": size, "triggered": share, "ms_of_none": bare} | row)
    return rows


def _decoded(subject: Subject, none: Contents, defended: Contents, seconds: float) -> list[Row]:
    """With no decoding, which on a GPU would be most of the time."""

    def rate(contents: Contents, batches: list[torch.Tensor]) -> int:
        for batch in batches:  # captures the graphs
            contents.defense(batch)
        start = time.perf_counter()
        images = sum(len(contents.defense(batch).labels.tolist()) for batch in passes(batches, seconds / 2))
        return round(images / (time.perf_counter() - start))

    rows = []
    for share in SHARES:
        files = next(iter(subject.traffic.values())).mixed(share)
        levels = torch.stack([defended.pixels(path.read_bytes()) for path in files])
        for size in (_BATCH, 256):
            batches = list(levels[torch.arange(256) % len(levels)].split(size))
            rates = {"images_a_second": rate(defended, batches), "of_none": rate(none, batches)}
            rows.append({"batch": size, "triggered": share} | rates)
    return rows


def _timed(predictor: Predictor, paths: list[Path], seconds: float) -> Row:
    bodies, queries = [path.read_bytes() for path in paths], []
    predictor.seconds.clear()
    start = time.perf_counter()
    for batch in passes([bodies[first : first + _BATCH] for first in range(0, len(bodies), _BATCH)], seconds):
        for outcome in predictor.predict(batch):
            if not isinstance(outcome, Prediction):
                raise SystemExit(outcome.message)
            queries.append(outcome.queries)
    return {
        "images": len(queries),
        "ms": round(1e3 * (time.perf_counter() - start) / len(queries), 3),
        "queries": round(sum(queries) / len(queries), 2),
        "ms_by_step": {step: round(1e3 * total / len(queries), 3) for step, total in predictor.seconds.items()},
    }


def _print(from_files: list[Row], on_pixels: list[Row]) -> None:
    print_table(
        ["Model", "Files", "Triggered", "Queries", "ms an image", "`rule: none`", "Throughput over `rule: none`"],
        [
            [
                r["model"],
                r["files"],
                f"{r['triggered']:.0%}",
                r["queries"],
                r["ms"],
                r["ms_of_none"],
                r["ms_of_none"] / r["ms"],
            ]
            for r in from_files
        ],
    )
    usual = [row for row in from_files if row["triggered"] == SHARES[1]]
    steps = [*dict.fromkeys(step for row in usual for step in row["ms_by_step"])]
    print_table(
        ["Model", "Files", *map(str.capitalize, steps)],
        [[row["model"], row["files"], *map(row["ms_by_step"].get, steps)] for row in usual],
    )
    print_table(
        ["Model", "Defense", "ms an image", "Queries", "Times as quick"],
        [[row["model"], row["defense"], row["ms"], row["queries"], row["speed_up"]] for row in on_pixels],
    )


if __name__ == "__main__":
    main()
