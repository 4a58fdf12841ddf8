"""Cells to numbers or labels."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import polars as pl

from robustcast.tables.io.raw import Raw, counted, fold, listed, quoted
from robustcast.tables.limits import MAX_VALUE

_ABSENT = [
    *("", "na", "n/a", "n.a.", "nan", "nat", "null", "<na>", "\\n", ".", "..", "...", "-", "--"),
    *("–", "—", "?", "#n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
]
# These are labels in a column of text: a holiday of "None" is information.
_ABSENT_NUMBERS = [*_ABSENT, "none", "missing", "nil", "n/e"]
_TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_EITHER_MARK = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_SPELLING = {
    mark: rf"^[+-]?(\d*|[1-9]\d{{0,2}}([{group} '’]\d{{2,3}})*[{group} '’]\d{{3}})"
    rf"([{mark}]\d*)?(e[+-]?\d+)?$"
    for mark, group in (".,", ",.")
}
# Statistical offices put letters after a value, such as p for provisional, and a colon for none.
_FLAGGED = r"^\s*(:|[-+]?[\d.,]*\d)(?:\s+(?:[bcdefprsuz][cdefprsuz]{0,2}|n|@[A-Z]))?\s*$"
_MANY_LABELS = 50
_FIRST_CELLS = 200


def per_distinct(cells: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Convert each distinct value once."""
    distinct = cells.unique().drop_nulls()
    converted = convert(distinct)
    if distinct.is_empty():
        return cells.cast(converted.dtype)
    if converted.dtype == distinct.dtype and converted.equals(distinct):
        return cells
    return cells.replace_strict(distinct, converted, default=None, return_dtype=converted.dtype)


def as_text(cells: pl.Series) -> pl.Series:
    """Cells as they would be typed: the number 7.0 is "7"."""
    if cells.dtype.is_float():
        return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if cells.dtype == pl.Duration:
        return cells.dt.to_string("iso")
    return cells.cast(pl.String)


def clean_labels(cells: pl.Series, absent: Sequence[str] = ()) -> pl.Series:
    """Text without padding or control characters. Empty and `absent` cells become null."""
    markers = ["", *(marker.strip().lower() for marker in absent)]

    def clean(text: pl.Series) -> pl.Series:
        text = text.str.normalize("NFC").str.replace_all(r"\x1b\[[\d;]*m|[\ufeff\u200b]", "")
        text = text.str.replace_all(r"[\s\p{Cc}]+", " ").str.strip_chars()
        return text.set(text.str.to_lowercase().is_in(markers), None)

    return per_distinct(as_text(cells), clean)


def markers_for(column: str, missing: Sequence[str]) -> list[str]:
    """`-9999` applies to every column, and `temp=0` to one."""
    entries = (entry.rpartition("=") for entry in missing)
    return [value.strip().lower() for name, _, value in entries if fold(name) in ("", fold(column))]


def without_markers(
    values: pl.Series, markers: Sequence[str], *, single: bool = False
) -> pl.Series:
    """Numbers or labels, with null for those that mean no value. `single`: they were Float32."""
    if values.dtype == pl.String:
        return clean_labels(values, markers)
    sentinels = _to_floats(_plain(pl.Series(markers, dtype=pl.String)), ".").drop_nulls()
    # Single precision holds -999.9 as -999.9000244. It holds 99999999 as 1e8, which elsewhere
    # is a fair value.
    rounded = sentinels.cast(pl.Float32).cast(pl.Float64)
    sentinels = pl.concat([sentinels, rounded.filter((rounded % 1 != 0) | single)])
    return values.set(values.is_in(sentinels.implode()).fill_null(False), None)


@dataclass(frozen=True)
class CellReader:
    """Reads the columns of one raw table, which share a way of writing numbers."""

    raw: Raw
    missing: Sequence[str] = ()
    decimal: str | None = None
    ignore: Sequence[str] = ()
    """Columns that say nothing about the decimal mark, such as times written 10.30."""

    def numbers(self, cells: pl.Series, remedy: str = "") -> pl.Series:
        """Finite numbers and nulls."""
        values, bad = self.parse(cells)
        remedy = f"Correct it, or list it in --missing if it means no value{remedy}."
        self.raw.refuse(cells, bad, "is not a number", remedy)
        return values

    def labels(self, cells: pl.Series) -> pl.Series:
        return clean_labels(cells, [*_ABSENT, *markers_for(cells.name, self.missing)])

    def numbers_or_labels(self, cells: pl.Series) -> pl.Series:
        """Labels if the column is mostly words. A stray word among numbers is refused."""
        if cells.dtype.is_temporal():
            return self.labels(cells)
        values, bad = self.parse(cells)
        if not bad.any():
            return values
        words = as_text(cells.filter(bad).unique())
        with_units = len(words) > _MANY_LABELS and words.str.contains(r"^-?[\d.,]+ ?\D+$").all()
        if len(words) >= values.drop_nulls().n_unique() and not with_units:
            labels = self.labels(cells)
            return labels if labels.count() else values
        return self.numbers(cells, ", or name the column in --categorical if it holds labels")

    def parse(self, cells: pl.Series) -> tuple[pl.Series, pl.Series]:
        """The numbers, and which cells hold something else."""
        bad = pl.Series([False])
        if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
            values = cells.cast(pl.Float64)
        else:
            text = as_text(cells)
            values = text.cast(pl.Float64, strict=False)
            if values.null_count() > text.null_count() or self.decimal == "," or self._regional:
                values, bad = self._reparse(text, values)
            if bad.any() and (bare := self._without_flags(text, bad, values)) is not None:
                return self.parse(bare)
        if not values.is_finite().all():
            if infinite := values.is_infinite().sum():
                self.raw.notes.append(
                    f"{self.raw.name}, column {quoted(cells.name)}: "
                    f"read {counted(int(infinite), 'infinite value')} as missing."
                )
            values = values.set(~values.is_finite().fill_null(True), None)
        if markers := markers_for(cells.name, self.missing):
            values = without_markers(values, markers, single=cells.dtype == pl.Float32)
        remedy = "Rescale the column, or list the value in --missing if it means no value."
        self.raw.refuse(cells, values.abs() > MAX_VALUE, f"is beyond ±{MAX_VALUE:g}", remedy)
        return values, bad

    def _without_flags(
        self, text: pl.Series, bad: pl.Series, values: pl.Series
    ) -> pl.Series | None:
        """The cells without their flags, if these are all that keeps them from being numbers."""
        bare = text.filter(bad).str.extract(_FLAGGED)
        colons = int((bare == ":").sum())
        # Where every number has letters after it, they are a unit or a label.
        if bare.has_nulls() or not (values.is_finite().any() or colons == len(bare)):
            return None
        if (flagged := len(bare) - colons) and (bare == text.filter(bad)).filter(bare != ":").any():
            return None
        done = [f"left the flags off {counted(flagged, 'value')}"] * bool(flagged)
        done += [f"read ':' as no value in {counted(colons, 'cell')}"] * bool(colons)
        self.raw.notes.append(f"{self.raw.name}, column {quoted(text.name)}: {listed(done)}.")
        return text.clone().scatter(bad.arg_true(), bare.replace(":", None))

    @property
    def _regional(self) -> bool:
        """Spreadsheets that write decimal commas also use another separator."""
        return self.raw.separator not in (",", None)

    def _reparse(self, text: pl.Series, values: pl.Series) -> tuple[pl.Series, pl.Series]:
        """Look again at the cells that a plain reading missed, or may have got wrong."""
        odd = values.is_null() & text.is_not_null()
        spellings = text.filter(odd).unique()
        if not (self._regional or self.decimal) and all(
            cell.strip().lower() in _ABSENT_NUMBERS for cell in spellings
        ):
            return values, pl.Series([False])
        mark = self._mark(text, _plain(spellings))
        redo = odd if mark == "." else text.is_not_null()
        if redo.any():
            binary = values.is_in([0.0, 1.0]).all()
            again = per_distinct(text.filter(redo), lambda cells: self._spelt(cells, mark, binary))
            values = values.scatter(redo.arg_true(), again)
        return values, values.is_null() & redo

    def _spelt(self, cells: pl.Series, mark: str, binary: bool) -> pl.Series:
        """Numbers as people write them: NaN where absent, and null where unreadable."""
        lower = cells.str.strip_chars().str.to_lowercase()
        absent = lower.is_in([*_ABSENT_NUMBERS, *markers_for(cells.name, self.missing)])
        plain = _plain(cells)
        values = _to_floats(plain, mark)
        if binary and (lower.is_in(list(_TRUTHS)) | absent | values.is_not_null()).all():
            truths = lower.replace_strict(_TRUTHS, default=None, return_dtype=pl.Float64)
            values = values.fill_null(truths)
        return values.set(absent | (plain == "-"), float("nan"))

    def _mark(self, text: pl.Series, odd: pl.Series) -> str:
        """The decimal mark. In 1,234 and 1.234 it could also be a thousands separator."""
        if self.decimal:
            return self.decimal
        commas = odd.str.contains(r"^[+-]?\d[\d ]*[.,][\d.,]*\d").any()
        if not commas and not self._regional:
            return "."
        # The first cells nearly always settle it, which spares a pass over the rest.
        if not commas and _shown_marks(text.head(_FIRST_CELLS)) == {"."}:
            return "."
        distinct = _plain(text.unique())
        points, decimal_commas = (_shows(distinct, mark).sum() for mark in ".,")
        if points or decimal_commas:
            return "." if points >= decimal_commas else ","
        doubtful = distinct.str.contains(_EITHER_MARK)
        if not doubtful.any():
            return "."
        elsewhere = _shown_marks(_plain(pl.Series(list(self._other_cells()), dtype=pl.String)))
        if len(elsewhere) == 1:
            return elsewhere.pop()
        if not self._regional and distinct.str.contains(r"^[+-]?[1-9]\d{0,2}$").any():
            return "."
        self.raw.refuse(
            text,
            _plain(text).str.contains(_EITHER_MARK),
            "could have a decimal mark or a thousands separator",
            "Say which mark is the decimal one: --decimal . or --decimal ,",
        )
        return "."

    def _other_cells(self) -> Iterable[str]:
        ignored = {fold(name) for name in self.ignore}
        used = [i for i, name in enumerate(self.raw.header) if fold(name) not in ignored]
        return (row[i] for row in self.raw.sample for i in used if i < len(row))


def _plain(text: pl.Series) -> pl.Series:
    """Without currency, per cent, padding and the accountant's ways of writing a minus."""
    text = text.str.normalize("NFKC").str.to_lowercase().str.replace_all("[−–]", "-")
    text = text.str.replace_all(r"[\p{Sc}%\x00]|^'", "").str.strip_chars()
    text = text.str.replace(r"^\(\s*(.*\d)\s*\)$", "-$1").str.replace(r"^(.*\d)-$", "-$1")
    return text.str.replace(r"^-\s+", "-")


def _to_floats(plain: pl.Series, mark: str) -> pl.Series:
    group = re.escape("," if mark == "." else ".")
    digits = plain.str.replace_all(f"[{group} '’]", "").str.replace(",", ".", literal=True)
    valid = plain.str.contains(_SPELLING[mark]) | plain.str.contains(r"^[+-]?inf(inity)?$")
    return digits.cast(pl.Float64, strict=False).set(~valid, None)


def _shows(plain: pl.Series, mark: str) -> pl.Series:
    """Which cells are numbers only if `mark` is the decimal mark."""
    other = "," if mark == "." else "."
    number = plain.str.contains(_SPELLING[mark]) & plain.str.contains(r"\d")
    return number & ~plain.str.contains(_SPELLING[other])


def _shown_marks(plain: pl.Series) -> set[str]:
    return {mark for mark in ".," if _shows(plain, mark).any()}
