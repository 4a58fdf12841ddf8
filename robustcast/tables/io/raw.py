"""A table as it was found: cells not yet interpreted, and where each row came from."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

import polars as pl

from robustcast._utils.errors import InputError
from robustcast.tables.columns import check_encoding
from robustcast.tables.limits import check_shape

LINE = "__line__"
FILE = "__file__"


class EmptyTableError(InputError):
    """A file has nothing in it, or only a header."""


class MissingColumnError(InputError):
    """A table lacks a column. A caller that asked for it on the user's behalf can say why."""

    name: str
    header: Sequence[str]


def fold(name: str) -> str:
    """A name without the differences that people do not mean: case, spaces and underscores."""
    return re.sub(r"[\s_\ufeff]+|^#", "", unicodedata.normalize("NFKC", name).casefold())


def headings(header: Sequence[str]) -> list[str]:
    """Each column's name. One with no heading is called after its place: `column 1`."""
    return [name or f"column {place}" for place, name in enumerate(header, 1)]


def is_plain(dtype: pl.DataType) -> bool:
    """Whether each cell of this type is one number, time or text."""
    simple = (pl.String, pl.Categorical, pl.Enum, pl.Boolean, pl.Null)
    return dtype.is_numeric() or dtype.is_temporal() or dtype in simple


def quoted(value: object) -> str:
    """A cell, short and printable enough for a message."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(items: Iterable[object], most: int = 6) -> str:
    words = [str(item) for item in items]
    if len(words) > most:
        return f"{', '.join(words[:most])} and {len(words) - most:,} more"
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def as_option(names: Iterable[str]) -> str:
    """Names as an option takes them: with commas between, and in quotes if they hold one."""
    return ",".join(f'"{name}"' if "," in name else name for name in names)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@dataclass(frozen=True)
class Wanted:
    """What the reader is looking for. The names also show it which row is the header."""

    names: tuple[str, ...] = ()
    others: bool = True
    """Whether to keep the columns that are not named."""
    sheet: str | None = None
    encoding: str | None = None
    time_and_target: tuple[str, ...] = ()
    """Where two of these are no columns, the times may run across the header."""

    def __post_init__(self) -> None:
        check_encoding(self.encoding)

    def pick(self, place: str, header: Sequence[str]) -> dict[int, str]:
        """The positions of the columns to keep, each with a distinct name."""
        check_shape(place, 0, len(header))
        named = {fold(name) for name in self.names}
        header = headings(header)
        present = {fold(name) for name in header}
        absent = [name for name in self.time_and_target if fold(name) not in present]
        everything = self.others or len(named & present) < 2 or len(absent) > 1
        picked: dict[str, int] = {}
        for position, name in enumerate(header):
            is_named = fold(name) in named
            if name in picked and is_named:
                raise InputError(
                    f"{place}: columns {picked[name] + 1} and {position + 1} are both called "
                    f"{quoted(name)}. Rename one."
                )
            if is_named or everything:
                distinct = name not in picked and name not in (LINE, FILE)
                picked[name if distinct else f"{name} {position + 1}"] = position
        return {position: name for name, position in picked.items()}


@dataclass
class Raw:
    """`frame` has the kept columns and LINE; `header` names every column that there was."""

    name: str
    frame: pl.DataFrame
    header: Sequence[str]
    row_word: str = "row"
    separator: str | None = None
    sample: Sequence[Sequence[str]] = ()
    """The first rows of a text file, with all their columns."""
    notes: list[str] = field(default_factory=list)
    series: str | None = None
    """The series that the caller says these rows belong to."""
    is_one_table: bool = True
    """Whether the file holds no other."""
    written: float | None = None
    """When the file was last written, in seconds since 1970."""

    @property
    def names(self) -> list[str]:
        return [name for name in self.frame.columns if name != LINE]

    def find(self, name: str) -> str | None:
        """The column that `name` means, if there is one."""
        if name in self.frame.columns:
            return name
        matches = [column for column in self.names if fold(column) == fold(name)]
        if len(matches) > 1:
            raise InputError(
                f"{self.name}: {quoted(name)} could be {listed(map(quoted, matches))}. "
                "Spell it exactly."
            )
        return matches[0] if matches else None

    def similar(self, name: str) -> str | None:
        spellings = {fold(column): column for column in self.header}
        close = get_close_matches(fold(name), spellings, n=1, cutoff=0.75)
        return spellings[close[0]] if close else None

    def column(self, name: str, option: str) -> pl.Series:
        found = self.find(name)
        if found is None:
            similar = self.similar(name)
            remedy = f"Did you mean {quoted(similar)}?" if similar else f"Name one in {option}."
            if not similar and not name.isascii():
                remedy += " If they look garbled, set --encoding."
            last = max((place for place, each in enumerate(self.header, 1) if each), default=0)
            names = headings(self.header[:last])
            error = MissingColumnError(
                f"{self.name} has no column {quoted(name)} ({option}). "
                f"Its columns are {listed(map(quoted, names), 25)}. {remedy}"
            )
            error.name, error.header = name, self.header
            raise error
        cells = self.frame[found]
        if not is_plain(cells.dtype):
            raise InputError(
                f"{self.name}: column {quoted(found)} holds lists, records, bytes or objects. "
                "Give it one number, date or text in each row."
            )
        return cells

    def lines(self, lines: Iterable[int]) -> str:
        numbers = sorted(set(lines))
        return f"{self.name}, {self.row_word}{'s' * (len(numbers) > 1)} {listed(numbers)}"

    def refuse(self, cells: pl.Series, bad: pl.Series, problem: str, remedy: str) -> None:
        """Raise for the first of `cells` marked `bad`, if any is."""
        if not bad.any():
            return
        rows = bad.arg_true()
        value = cells[rows[0]]
        shown = "an empty cell" if value is None else quoted(value)
        others = f" (and {counted(len(rows) - 1, 'more row')})" if len(rows) > 1 else ""
        raise InputError(
            f"{self.lines([self.frame[LINE][rows[0]]])}, column {quoted(cells.name)}: "
            f"{shown} {problem}{others}. {remedy}"
        )


def place_of(rows: pl.DataFrame, raws: Sequence[Raw]) -> str:
    """Where rows that carry FILE and LINE came from."""
    files = rows.select(FILE, LINE).sort(FILE).partition_by(FILE)
    return "; ".join(raws[file[FILE][0]].lines(file[LINE]) for file in files[:3])
