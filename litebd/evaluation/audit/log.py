"""Read the audit log of any release, or the output of `litebd predict`, and summarise it."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median
from typing import Any

from pydantic import AwareDatetime, BaseModel

from litebd.errors import LiteBDError
from litebd.evaluation.targets import Switch, Target
from litebd.serving.audit import LINES

ROWS = 12
_PERIODS = ((timedelta(minutes=ROWS), "%Y-%m-%d %H:%M"), (timedelta(hours=24), "%Y-%m-%d %H:00"))


class Entry(BaseModel):
    """One purified request, or one stored image. The first releases wrote none of the optional fields."""

    time: AwareDatetime
    request_id: str | None
    image: Path
    original_label: str
    original_class_index: int | None = None
    label: str | None = None
    stage: int | None = None
    client: str | None = None
    model: str | None = None
    version: str | None = None
    evidence: float | None = None
    turned_on: list[str] = []  # these two are for a multi-label model
    turned_off: list[str] = []

    @property
    def overruled(self) -> str:
        """In an attack, this is the target."""
        turned = ", ".join([*self.turned_off, *(f"not {name}" for name in self.turned_on)])
        return turned or self.original_label

    @property
    def change(self) -> str:
        answer = ", ".join([*(f"not {name}" for name in self.turned_off), *self.turned_on]) or self.label
        return f"{self.overruled} > {answer or '?'}"

    @property
    def subject(self) -> str:
        model = "/".join(filter(None, (self.model, self.version)))
        return f"{model}: {self.overruled}" if model else self.overruled

    def targets(self, labels: list[str]) -> list[Target]:
        """What an attacker would have wanted. There is none if the entry is of a model with other labels."""
        if turned := dict.fromkeys(self.turned_off, True) | dict.fromkeys(self.turned_on, False):
            return [Switch(labels.index(name), on) for name, on in turned.items() if name in labels]
        places = [place for place, name in enumerate(labels) if name == self.original_label]
        return [self.original_class_index] if self.original_class_index in places else [*places[:1]]


def read_log(source: Path) -> tuple[list[Entry], int]:
    """The entries in a file or below a folder, oldest first, and how many lines could not be read."""
    if source.is_dir():
        list(source.iterdir())  # rglob() would take a private folder for an empty one
    if not (logs := sorted(source.rglob(LINES)) or sorted(source.glob("*.jsonl")) if source.is_dir() else [source]):
        raise LiteBDError(f"{source} holds no audit log that you can read; one appears when a request is purified")
    read = [entry for log in logs for entry in _entries(log)]
    if read and not any(read):
        raise LiteBDError(f"{source} is neither an audit log nor what `litebd predict` printed")
    return sorted(filter(None, read), key=lambda entry: entry.time), sum(entry is None for entry in read)


def _entries(log: Path) -> Iterator[Entry | None]:
    """None for a line that cannot be read."""
    with log.open("rb") as lines:
        for line in filter(bytes.strip, lines):
            try:
                fields = json.loads(line)
                if "file" not in fields:
                    entry = Entry.model_validate(fields)
                    entry.image, entry.time = log.parent / entry.image.name, entry.time.astimezone(UTC)
                    yield entry
                elif fields.get("verdict") == "purified" or fields.get("code") == 422:
                    yield _predicted(fields, log)
            except ValueError, TypeError, AttributeError, OverflowError:
                yield None


def _predicted(fields: dict[str, Any], log: Path) -> Entry:
    """Its time is its file's, its id is its path, and its client is its folder."""
    path = Path(fields["file"])
    found = next((each for each in (path, log.parent / path) if each.is_file()), None)
    time = datetime.fromtimestamp((found or log).stat().st_mtime, UTC)
    stored = {"time": time, "request_id": str(path), "image": found or path, "client": str(path.parent)}
    return Entry.model_validate(fields | fields.get("defense", {}) | stored)


def grouped(entries: list[Entry], key: Callable[[Entry], str]) -> dict[str, list[Entry]]:
    """The largest group first."""
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))


def printable(text: str, length: int = 40) -> str:
    """Labels, ids and clients come from outside, and must not steer a terminal."""
    text = "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
    return text if len(text) <= length else text[: length - 3] + "..."


def summary(entries: list[Entry]) -> str:
    if not entries:
        return "The log is empty."
    first, last = entries[0].time, entries[-1].time
    period = next((form for span, form in _PERIODS if last - first <= span), "%Y-%m-%d")
    by_time = grouped(entries, lambda entry: entry.time.strftime(period))
    by_client = grouped(entries, lambda entry: entry.client or "unknown")
    return "\n\n".join(
        [
            f"{len(entries):,} purified requests, from {first:%Y-%m-%d %H:%M:%S} to {last:%Y-%m-%d %H:%M:%S} UTC",
            _table("First label", grouped(entries, lambda entry: entry.subject), in_order=False),
            _table("Time", by_time, in_order=True),
            _table("Client", dict(sorted(by_client.items(), key=lambda group: -_case(group[1]))), in_order=False),
        ]
    )


def _case(entries: list[Entry]) -> float:
    """The evidence against one label. A busy, innocent client has more entries, but weak ones on every label."""
    by_label = grouped(entries, lambda entry: entry.subject).values()
    return max(sum(entry.evidence or 1 for entry in own) * len(own) / len(entries) for own in by_label)


def _table(title: str, groups: dict[str, list[Entry]], in_order: bool) -> str:
    """The first groups, as given or else `in_order` of their names."""
    shown = list(groups.items())[:ROWS]
    rows = [(title, "Requests", "Evidence", "Commonest change", "Latest request")]
    for name, members in sorted(shown, key=lambda group: group[0]) if in_order else shown:
        evidence = [entry.evidence for entry in members if entry.evidence is not None]
        ((change, count),) = Counter(entry.change for entry in members).most_common(1)
        typical = f"{median(evidence):.2f}" if evidence else "-"
        latest = printable(members[-1].request_id or "-", 200)
        rows.append((printable(name), f"{len(members):,}", typical, f"{printable(change)} ({count:,})", latest))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["{0:{5}}  {1:>{6}}  {2:>{7}}  {3:{8}}  {4}".format(*row, *widths) for row in rows]
    if rest := list(groups.values())[ROWS:]:
        lines.append(f"and {len(rest):,} more, with {sum(map(len, rest)):,} requests")
    return "\n".join(lines)
