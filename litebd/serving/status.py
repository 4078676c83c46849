"""What a running server serves, how it is doing, and what its operator should do next."""

import json
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests

from litebd.serving.config import Config
from litebd.serving.properties import read_properties
from litebd.serving.recent import Health
from litebd.serving.server import Server

ENOUGH_SAMPLED = 400
type Row = tuple[str, str]


@dataclass(frozen=True)
class Served:
    """`described` is what a worker said, less the nulls that TorchServe drops. A `replaced` archive is newer."""

    name: str
    server: Server
    version: str
    archive: Path
    replaced: bool
    described: dict[str, Any]

    def rows(self) -> Iterator[Row]:
        yield "serving", f"{self.server.url(self.name)}, version {self.version}, from {self.archive}"
        steps = [f"it was rebuilt, so restart: litebd stop; litebd serve {self._quoted}"] * self.replaced
        if "health" in self.described:
            health = Health.model_validate(self.described["health"])
            yield from self._doing(health)
            steps += self._steps(health)
        elif not self.described:
            steps.append(f"no worker answered in time; see {self.server.log}")
        elif not self.replaced:
            steps.append(f"an earlier release built it; to see its traffic: {self._revise('--version', self.version)}")
        yield from (("next", step) for step in steps or ["nothing"])

    def _doing(self, health: Health) -> Iterator[Row]:
        yield "protection", health.protection.partition(";")[0].rstrip(".")
        if total := health.answered:
            shares = f"{health.purified / total:.1%} purified ({health.expected:.1%} expected)"
            unfamiliar = "" if health.unfamiliar is None else f", {health.unfamiliar / total:.0%} unfamiliar"
            yield "traffic", f"of a worker's last {total:,} answers, {shares}{unfamiliar}"
        else:
            yield "traffic", "no answers yet"
        if folder := self.described["settings"].get("sample_dir"):
            yield "sample", f"{health.sampled:,} images in {folder}"
        for label, count in list(health.attacked.items())[:3]:
            yield "attack", f"{count:,} answers of {label!r} were purified, far more than expected"
        if health.drifted:
            yield "drift", "traffic no longer resembles the calibration, across labels"
        if health.failed:
            yield "failing", f"the classifier or the defense failed on {health.failed:,} of the latest requests"
        yield from (("failing", failure) for failure in health.failures)

    def _steps(self, health: Health) -> Iterator[str]:
        settings = self.described["settings"]
        if health.failed or health.failures:
            yield f"see {self.server.log}"
        if health.attacked and "audit_dir" in settings:
            yield f"prove it: litebd audit {shlex.quote(settings['audit_dir'])} --archive {self._quoted} --clean DIR"
        elif health.attacked:
            yield f"keep the evidence: {self._revise('--set', 'audit_dir=audit')}"
        if self.replaced or settings["rule"] != "guarded" or ("calibration" in self.described and not health.drifted):
            return
        if "sample_dir" not in settings:
            yield f"sample traffic to calibrate on: {self._revise('--set', 'sample_dir=sample')}"
        elif health.sampled < ENOUGH_SAMPLED:
            yield f"serve until the sample has {ENOUGH_SAMPLED} images, and then calibrate on it"
        else:
            yield f"calibrate: {self._revise('--calibrate', settings['sample_dir'])}"

    @property
    def _quoted(self) -> str:
        return shlex.quote(str(self.archive))

    def _revise(self, *words: str) -> str:
        store = [] if self.archive.parent == Path("model_store") else ["--export-path", str(self.archive.parent)]
        return shlex.join(["litebd", "archive", "--model", str(self.archive), *store, *words])


def served_from(folder: Path) -> Iterator[Served]:
    """The models of the server that `litebd serve` started from `folder`, if that is running."""
    if not (path := Server(folder).configuration()):
        return
    values, here = read_properties(path), folder.resolve()
    server = Server(folder, Config(values, ()).ports())
    for name, versions in json.loads(values["models"]).items():
        for version, entry in versions.items():
            archive = (link := path.with_name(entry["marName"])).readlink()
            # The link was made when the server started.
            replaced = archive.exists() and archive.stat().st_mtime > link.lstat().st_mtime
            try:
                described = server.describe(f"{name}/{version}", "?customized=true")["customizedMetadata"]
            except requests.RequestException, KeyError, ValueError:
                described = {}
            shown = archive.relative_to(here) if archive.is_relative_to(here) else archive
            yield Served(name, server, version, shown, replaced, described)
