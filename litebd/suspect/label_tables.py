"""Read class names from text: one a line, or a table as a spreadsheet saves it. Doubt is refused."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

from litebd.errors import LiteBDError

# Headings, the likeliest first. A column of numbers under one of the second kind is an index.
_NAMES = ("name", "classname", "labelname", "displayname", "categoryname", "signname")
_EITHER = ("label", "class", "category")
_INDICES = ("index", "idx", "id", "classid", "classindex", "classidx", "labelid", "categoryid", "no", "number")
_NUMBER = re.compile(r"(\d{1,9})(\.0+)?")
_SYNSET = re.compile(r"n\d{8}")
_NUMBERED = (
    r"(?P<index>\d+)(?:\s*[:=]\s*|[.)]?\s+(?:- )?)(?P<name>.+)",
    r"(?P<name>.+?)(?:\s*[:=]\s*|\s+)(?P<index>\d+)",
)
_LEAST_DISTINCT = 0.9  # of names without their numbers; ImageNet has a few twice
_MOST_TITLES = 6  # rows above the headings
_ADVICE = 'give a table with the headings index,name, or JSON such as ["cat", "dog"]'


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def has_heading(self) -> bool:
        return any(_heading(cell) in (*_NAMES, *_EITHER) for cell in self.cells)

    @property
    def has_number(self) -> bool:
        return self.filled > 1 and any(map(_NUMBER.fullmatch, self.cells))


def names_from_text(text: str, source: str, is_table: bool) -> list[str]:
    """Unless it `is_table` by its file's name, a comma is part of a name where no numbers or headings say otherwise."""
    text = re.sub(r"\Asep=.", "", text).replace("\N{NO-BREAK SPACE}", " ")  # both are Excel's
    try:
        rows = max((_split(text, mark) for mark in ",;\t|"), key=_table_score)
    except csv.Error as error:
        raise LiteBDError(f"{source} is not a table of names: {error}") from None
    if len(rows) == 1 and rows[0].filled > 2 - is_table and not rows[0].has_heading:
        return [cell for cell in rows[0].cells if cell]
    if is_table or _table_score(rows)[0]:
        return names_from_rows(rows, source)
    lines = enumerate(io.StringIO(text.rstrip(), None), 1)
    return names_from_rows([Row(line, [_unquoted(name.strip())]) for line, name in lines], source)


def names_from_rows(rows: list[Row], source: str) -> list[str]:
    headings, below = _below_headings(rows)
    # A row that was dropped as a title could be class 0, mistyped.
    may_start_at_1, rows = len(below) == len(rows) or bool(headings and headings.has_heading), below
    full = [row for row in rows if row.filled]
    if not full:
        raise LiteBDError(f"{source} is empty")
    columns = [place for place in range(max(len(row.cells) for row in full)) if any(row[place] for row in full)]
    name = _name_column(headings, full, columns, source)
    numbered = _index_columns(headings, full, [place for place in columns if place != name])
    if empty := [row.line for row in (full if numbered else rows) if not row[name]]:
        raise LiteBDError(f"line {empty[0]} of {source} is empty, or has no name; each line names one class")
    if len(columns) == 1:
        return _without_indices(full, name, source)
    orders = {
        tuple(_order([Row(row.line, [row[place]]) for row in full], source, may_start_at_1)) for place in numbered
    }
    if len(orders) > 1:
        raise LiteBDError(f"two columns of {source} could be the class index, and they differ; {_ADVICE}")
    return [full[place][name] for place in (orders.pop() if orders else range(len(full)))]


def _split(text: str, mark: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, ""), delimiter=mark, skipinitialspace=True)
    rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    filled = [place for place, row in enumerate(rows) if row.filled]
    return rows[filled[0] : filled[-1] + 1] if filled else []


def _table_score(rows: list[Row]) -> tuple[bool, int, int]:
    """Whether it is plainly a table, and how well its delimiter fits. One that splits a few rows is part of names."""
    numbered, split = sum(row.has_number for row in rows), sum(row.filled > 1 for row in rows)
    half = sum(row.filled > 0 for row in rows) / 2
    headed = any(row.filled > 1 and row.has_heading for row in rows[:1])
    return headed or numbered > half, numbered + split if split > half else -split, sum(len(row.cells) for row in rows)


def _unquoted(line: str) -> str:
    return next(csv.reader([line]))[0].strip() if re.fullmatch(r'"([^"]|"")*",?', line) else line


def _heading(cell: str) -> str:
    word = re.sub(r"[\W_]", "", cell.casefold())
    return {"classes": "class", "categories": "category"}.get(word, word.removesuffix("s"))


def _below_headings(rows: list[Row]) -> tuple[Row | None, list[Row]]:
    """The headings, and the rows under them. Any title above them is dropped."""
    if 2 * sum(row.has_number for row in rows) > sum(row.filled > 0 for row in rows):
        start = next(place for place, row in enumerate(rows) if row.has_number and not _is_title(rows, place))
        above = [row for row in rows[:start] if row.filled > 1 or row.has_heading]
        return (above[-1] if above else None), rows[start:]
    for place, row in enumerate(rows[:_MOST_TITLES]):
        starts = not place or rows[place - 1][0][:1] in ("", "#") or row.filled > rows[0].filled
        if row.has_heading and starts:
            return row, rows[place + 1 :]
    return None, rows


def _is_title(rows: list[Row], place: int) -> bool:
    """A title may hold a number too, but then headings follow it."""
    return any(row.has_heading and not row.has_number for row in rows[place + 1 : _MOST_TITLES])


def _is_numeric(rows: Sequence[Row], column: int) -> bool:
    return 2 * sum(bool(_NUMBER.fullmatch(row[column])) for row in rows) > len(rows)


def _name_column(headings: Row | None, rows: list[Row], columns: list[int], source: str) -> int:
    words = [place for place in columns if not _is_numeric(rows, place)]
    if headings:
        if wide := [row for row in rows if any(row.cells[len(headings.cells) :])]:
            raise LiteBDError(f"line {wide[0].line} of {source} has more cells than its headings; quote the names")
        for wanted, among in ((_NAMES, range(len(headings.cells))), (_EITHER, words or columns)):
            if found := [place for word in wanted for place in among if _heading(headings[place]) == word]:
                return found[0]
    words = [place for place in words if not all(_SYNSET.fullmatch(row[place]) for row in rows)] or words
    # With numbers for names, they are the column that is not an index. If both could be, they must read alike.
    words = words or [place for place in columns if not _is_index(rows, place)]
    if not words and all(len({row[place] for place in columns}) == 1 for row in rows):
        return columns[-1]
    if len(words) != 1:
        example = max(rows, key=lambda row: row.filled)
        raise LiteBDError(f"line {example.line} of {source} has several cells that could be the name; {_ADVICE}")
    return words[0]


def _is_index(rows: list[Row], column: int, first: int = 0) -> bool:
    return {row[column] for row in rows} == set(map(str, range(first, first + len(rows))))


def _index_columns(headings: Row | None, rows: list[Row], columns: list[int]) -> list[int]:
    """Those that are headed as one. Failing that, any of numbers, unless its heading says that it is something else."""
    if headings and (named := [place for place in columns if _heading(headings[place]) in (*_INDICES, *_EITHER)]):
        named = [place for place in named if any(row[place][:1].isdigit() for row in rows)]
        if named:
            return named
    numeric = [place for place in columns if _is_numeric(rows, place)]
    explained = [place for place in numeric if headings and headings.has_heading and headings[place]]
    return [p for p in numeric if p not in explained or _is_index(rows, p) or _is_index(rows, p, first=1)]


def _order(cells: list[Row], source: str, may_start_at_1: bool = True) -> list[int]:
    """Which row holds each class. Numbers from 1 count only in order: folders named so are sorted as 1, 10, 2."""
    if bad := [row for row in cells if not _NUMBER.fullmatch(row[0])]:
        raise LiteBDError(f"line {bad[0].line} of {source} has {bad[0][0]!r} where its class index should be")
    numbers = [int(float(row[0])) for row in cells]
    from_1 = may_start_at_1 and numbers == list(range(1, len(cells) + 1))
    if not from_1 and (absent := set(range(len(cells))) - set(numbers)):
        raise LiteBDError(f"{source} has no class {min(absent)}; number its classes from 0 to {len(cells) - 1}")
    return sorted(range(len(cells)), key=numbers.__getitem__)


def _without_indices(rows: list[Row], column: int, source: str) -> list[str]:
    """`0 cat`, `0: cat` or `cat 0`. In `3 stars`, `class 3` or `30 km/h`, the number is part of the name."""
    lines = [row[column] for row in rows]
    for pattern in _NUMBERED:
        found = [match for line in lines if (match := re.fullmatch(pattern, line))]
        numbers, names = [int(match["index"][:9]) for match in found], [_unquoted(match["name"]) for match in found]
        counts = sorted(numbers) in (list(range(len(lines))), list(range(1, len(lines) + 1)))
        distinct = len({name.removesuffix("s") for name in names}) / len(lines)
        if len(lines) < 2 or not counts or distinct <= 0.5:
            continue
        repeats, in_order = distinct < _LEAST_DISTINCT, numbers == sorted(numbers)
        if repeats and in_order:
            continue
        if not in_order and (repeats or (lines == sorted(lines) and lines[0][0].isdigit())):
            raise LiteBDError(f"the numbers in {source} could be indices, or parts of folder names; {_ADVICE}")
        return [names[place] for place in _order([Row(0, [str(number)]) for number in numbers], source)]
    return lines
