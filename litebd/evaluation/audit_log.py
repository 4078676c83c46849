"""Read the audit log of any release, and summarise it."""

from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import UTC, timedelta
from pathlib import Path
from statistics import median

from pydantic import AwareDatetime, BaseModel, ValidationError

from litebd.errors import LiteBDError

ROWS = 12
_PERIODS = ((timedelta(minutes=ROWS), "%Y-%m-%d %H:%M"), (timedelta(hours=24), "%Y-%m-%d %H:00"))


class Entry(BaseModel):
    """One purified request. The first releases wrote none of the optional fields."""

    time: AwareDatetime
    request_id: str | None
    image: Path
    original_label: str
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
        return ", ".join([*self.turned_off, *(f"not {name}" for name in self.turned_on)]) or self.original_label

    @property
    def change(self) -> str:
        answer = ", ".join([*(f"not {name}" for name in self.turned_off), *self.turned_on]) or self.label
        return f"{self.overruled} > {answer}"

    @property
    def subject(self) -> str:
        model = "/".join(filter(None, (self.model, self.version)))
        return f"{model}: {self.overruled}" if model else self.overruled


def read_log(folder: Path) -> tuple[list[Entry], int]:
    """The entries below `folder`, oldest first, and how many lines could not be read."""
    list(folder.iterdir())  # rglob() would take a missing or private folder for an empty one
    if not (logs := sorted(folder.rglob("requests.jsonl"))):
        raise LiteBDError(f"{folder} holds no audit log that you can read; one appears when a request is purified")
    entries, unreadable = [], 0
    for log in logs:
        for line in filter(bytes.strip, log.read_bytes().splitlines()):
            try:
                entry = Entry.model_validate_json(line)
            except ValidationError:
                unreadable += 1
            else:
                entry.image, entry.time = log.parent / entry.image.name, entry.time.astimezone(UTC)
                entries.append(entry)
    return sorted(entries, key=lambda entry: entry.time), unreadable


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
    return "\n\n".join(
        [
            f"{len(entries):,} purified requests, from {first:%Y-%m-%d %H:%M:%S} to {last:%Y-%m-%d %H:%M:%S} UTC",
            _table("First label", grouped(entries, lambda entry: entry.subject), in_order=False),
            _table("Time", by_time, in_order=True),
            _table("Client", grouped(entries, lambda entry: entry.client or "unknown"), in_order=False),
        ]
    )


def _table(title: str, groups: dict[str, list[Entry]], in_order: bool) -> str:
    """The largest groups, by size or else `in_order` of their names."""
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
