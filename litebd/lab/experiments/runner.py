"""Score cells, resuming from the cache, and keep the results file up to date."""

import fcntl
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from litebd.defense import policies
from litebd.defense.answers import Answers
from litebd.files import ASSETS, atomic, sha256
from litebd.lab.experiments.plan import Cell, by_victim
from litebd.lab.experiments.records import Record, merge_results
from litebd.lab.experiments.samples import save_samples
from litebd.lab.experiments.scenario import Protocol, RememberingScenario
from litebd.lab.experiments.scoring import score
from litebd.lab.experiments.timing import time_cells
from litebd.lab.victims.datasets import PHOTOS
from litebd.lab.victims.store import VictimStore
from litebd.progress import Progress, note


def run_cells(cells: list[Cell], store: VictimStore, protocol: Protocol, output: Path, again: bool) -> None:
    if not store.data and any(cell.victim.dataset == PHOTOS for cell in cells):
        note("skipping the 224x224 case: it needs --data with a photos folder")
        cells = [cell for cell in cells if cell.victim.dataset != PHOTOS]
    shipped = [sha256(path) for path in sorted(ASSETS.glob("*.safetensors"))]
    setup = [policies.digest(), *shipped, repr(store), repr(protocol)]
    folder = store.folder / "cells" / hashlib.sha256(json.dumps(setup).encode()).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)

    scored = [cell for cell in cells if not cell.timed]
    with Progress("scoring", len(scored), "cell") as done:
        for which, group in by_victim(scored).items():
            scenario = None
            for cell in group:
                path = folder / f"{which}.{cell.attack}.{cell.defense}.json"
                samples: dict[str, Answers] = {}
                if again or not path.exists():
                    scenario = scenario or RememberingScenario(store, which, protocol)
                    record, samples = score(scenario, cell)
                    with atomic(path) as partial:
                        partial.write_text(json.dumps(asdict(record)))
                with _locked(folder):
                    merge_results(output, Record(**json.loads(path.read_bytes())))
                    save_samples(output, cell, samples)
                done.advance()
    if timed := [cell for cell in cells if cell.timed]:
        time_cells(timed, store, protocol, output / "data" / "times.json")


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Several runs may share the work."""
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
