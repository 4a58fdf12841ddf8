"""Text with separators: find the separator and the header, and cut it into cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import dropwhile, islice

import polars as pl

from robustcast._utils.errors import InputError
from robustcast.tables.io.choosing import fitness, is_number
from robustcast.tables.io.raw import LINE, Raw, Wanted, fold
from robustcast.tables.limits import check_shape

HEAD_ROWS = 200
HEAD_BYTES = 2**19
# Commas come last: a file with decimal commas also splits evenly on them.
_SEPARATORS = "\t;|,"
_BLANK_LINES = re.compile(rb"\n[\s,;|]*\n")
_MOST_TABLES = 20_000
_BATCH_ROWS = 50_000
_SMALL_BYTES = 2**24

Rows = Sequence[Sequence[str]]


def find_header(rows: Rows, wanted: Wanted) -> tuple[int, int]:
    """Which of the first rows is the header, and how many of the wanted names it has."""
    names = {fold(name) for name in wanted.names}
    hits = []
    for row in rows if names else ():
        hits.append(len(names & {fold(cell) for cell in row}))
        if hits[-1] == len(names) and (len(names) > 1 or len(row) > 1):
            break
    if hits and max(hits) > 1:
        return hits.index(max(hits)), max(hits)
    # Titles and group headings leave some columns bare. A header may leave only the first.
    filled = [{i for i, cell in enumerate(row) if cell.strip()} for row in rows]
    # Notes may outnumber the rows of a short table, and one faulty row may be wider than the rest.
    width = min(sorted(map(len, filled))[-3:], default=0)
    uses = Counter(i for positions in filled if 2 * len(positions) > width for i in positions)
    usual = sorted(i for i, count in uses.items() if count > max(uses.values()) / 2)
    needed = set(usual[1:] or usual)
    covered = [
        len(needed & positions) - (bool(row) and row[0].startswith(("# ", "```", "sep=")))
        for row, positions in zip(rows, filled, strict=True)
    ]
    first = next((i for i, count in enumerate(covered) if count >= 0.9 * len(needed)), 0)
    # The parts of a time may all lack a heading, and then the first full row is one of data.
    if first and is_number(rows[first][0]) and _heads_last_columns(rows[first - 1], rows[first]):
        first -= 1
    # Rows that begin with # annotate the header under them. With none there, they are the header.
    plain = next(
        (i for i in range(first, len(rows)) if not "".join(rows[i]).startswith("#")), first
    )
    if plain > first and _is_heading(rows[plain]):
        first = plain
    return first, hits[first] if first < len(hits) else 0


def _is_heading(row: Sequence[str]) -> bool:
    cells = [cell for cell in row if cell.strip()]
    is_worded = all(re.search(r"[^\W\d]", cell) and not is_number(cell) for cell in cells)
    return is_worded and len(set(cells)) == len(cells) > 1


def _heads_last_columns(row: Sequence[str], below: Sequence[str]) -> bool:
    names = list(dropwhile(lambda cell: not cell.strip(), row))
    return len(row) == len(below) and bool(names) and all(names) and not any(map(is_number, names))


def read_delimited(name: str, text: bytes, wanted: Wanted) -> Raw:
    """Cut UTF-8 text into cells, all of them strings. Of several tables, the fittest is read."""
    try:
        raw = _read_table(name, text, wanted)
    except InputError:
        if chosen := _read_one_of_several(name, text, wanted):
            return chosen
        raise
    has_blank_line = raw.frame.select(pl.all_horizontal(pl.exclude(LINE).is_null()).any()).item()
    if has_blank_line or fitness(raw.header, (), wanted)[0] < min(2, len(wanted.names)):
        return _read_one_of_several(name, text, wanted) or raw
    return raw


def _read_table(name: str, text: bytes, wanted: Wanted, lines_before: int = 0) -> Raw:
    head = text[:HEAD_BYTES].decode(errors="ignore").split("\n")[:HEAD_ROWS]
    separator, rows, ends, position = _layout(name, head, wanted)
    header = [" ".join(cell.split()) for cell in rows[position]]
    picked = wanted.pick(name, header)
    # Blank lines in place of those before keep every line's number.
    text, skipped = b"\n" * lines_before + text, lines_before + ends[position]
    body_lines = text.count(b"\n") + (not text.endswith(b"\n")) - skipped
    check_shape(name, body_lines, len(picked))

    frame = None
    if not any(f'{separator} "' in line for line in head):
        frame = _cut_quickly(text, separator, skipped, len(header), picked)
    if frame is None or frame.height != body_lines:
        frame = _cut_carefully(name, text, separator, skipped, header, picked)
    raw = Raw(name, frame, header, "line", separator, rows[position + 1 :])
    if frame.height > 1 and _is_cut_off(text, separator):
        raw.notes.append(f"{raw.lines([frame[LINE][-1]])}: left out, as it stops short.")
        raw.frame = frame.head(-1)
    return raw


def _read_one_of_several(name: str, text: bytes, wanted: Wanted) -> Raw | None:
    """The fittest table, joined by those with the same names. None if there is only one."""
    starts = _table_starts(name, text, wanted)
    if len(starts) < 2:
        return None
    spans = dict(zip(starts, [*list(starts)[1:], len(text)], strict=True))
    best = max(starts, key=lambda start: fitness(starts[start][0], starts[start][1:], wanted))
    hits = fitness(starts[best][0], (), wanted)[0]
    raws, others = [], []
    for start, (header, *_) in starts.items():
        before = text.count(b"\n", 0, start)
        if header == starts[best][0] or 0 < hits == fitness(header, (), wanted)[0]:
            raws.append(_read_table(name, text[start : spans[start]], wanted, before))
        else:
            others.append(before + 1)
    frame = pl.concat((each.frame for each in raws), how="diagonal")
    raw = replace(raws[0], frame=frame, is_one_table=False)
    if others:
        raw.notes.append(
            f"{raw.lines(others)}: left out the table from there. Name its columns to read it."
        )
    return raw


def _table_starts(name: str, text: bytes, wanted: Wanted) -> dict[int, Rows]:
    """Each table's header and first rows, by the byte at which it begins.

    A table begins after a blank line, with any titles, a heading of words, and then numbers.
    """
    gaps = islice(_BLANK_LINES.finditer(text), _MOST_TABLES)
    blanks = [edge for gap in gaps for edge in gap.span()]
    starts: dict[int, Rows] = {}
    for start, end in zip([0, *blanks[1::2]], [*blanks[::2], len(text)], strict=True):
        head = text[start : min(end, start + HEAD_BYTES)].decode(errors="ignore")
        if "\n" not in head:
            continue
        with suppress(InputError):
            _, rows, _, position = _layout(name, head.split("\n")[:HEAD_ROWS], wanted)
            header, body = rows[position], rows[position + 1 :]
            has_numbers = any(is_number(cell) for row in body for cell in row[1:])
            is_headed = _is_heading(header) and not any(map(is_number, rows[0][1:]))
            if has_numbers and (is_headed or not starts):
                starts[start] = [header, *body]
    return starts


def _layout(name: str, head: list[str], wanted: Wanted) -> tuple[str, Rows, list[int], int]:
    """The separator, the first rows, the line on which each ends, and the header's position."""
    choices = []
    for separator in [s for s in _SEPARATORS if any(s in line for line in head)] or [","]:
        reader = csv.reader(
            (f"{line}\n" for line in head), delimiter=separator, skipinitialspace=True
        )
        try:
            rows, ends = zip(*((row, reader.line_num) for row in reader), strict=True)
        except csv.Error:
            continue
        position, hits = find_header(rows, wanted)
        widths = Counter(len(row) for row in rows[position:] if row)
        width, count = widths.most_common(1)[0] if widths else (0, 0)
        even = width > 1 and width == len(rows[position]) and count > 0.7 * widths.total()
        score = (hits if hits > 1 else 0, even, 0 if even else width)
        choices.append((score, (separator, rows, list(ends), position)))
    if not choices:
        raise InputError(f"{name} is not a table. Save it as CSV, Parquet, JSON Lines or xlsx.")
    return max(choices, key=lambda choice: choice[0])[1]


def _cut_quickly(
    text: bytes, separator: str, skipped: int, width: int, picked: dict[int, str]
) -> pl.DataFrame | None:
    """None where the text strays from strict CSV."""
    cells = pl.scan_csv(
        text,
        has_header=False,
        separator=separator,
        skip_lines=skipped,
        schema={str(position): pl.String for position in range(width)},
        missing_columns="insert",
    )
    kept = [pl.nth(position).alias(name) for position, name in picked.items()]
    # Selecting after the scan, not in it, lets polars notice rows with too many fields.
    try:
        if len(picked) == width:
            frame = cells.collect()
            frame.columns = list(picked.values())
        elif len(text) < _SMALL_BYTES:
            frame = cells.collect().select(kept)
        else:
            batches = cells.collect_batches(chunk_size=_BATCH_ROWS)
            frame = pl.concat(batch.select(kept) for batch in batches)
    except pl.exceptions.PolarsError:
        return None
    return frame.with_row_index(LINE, skipped + 1)


def _cut_carefully(
    name: str, text: bytes, separator: str, skipped: int, header: list[str], picked: dict[int, str]
) -> pl.DataFrame:
    """Follow stray quotes and line breaks in cells, and name the line that cannot be read."""
    lines = io.TextIOWrapper(io.BytesIO(text), encoding="utf-8", newline="\n")
    reader = csv.reader(
        islice(lines, skipped, None), delimiter=separator, skipinitialspace=True, strict=True
    )
    schema = pl.Schema({LINE: pl.UInt32(), **{column: pl.String() for column in picked.values()}})
    batches: list[pl.DataFrame] = []
    rows: list[list[int | str | None]] = []
    line, width = skipped + 1, len(header)
    try:
        for row in reader:
            if any(cell.strip() for cell in row[width:]):
                raise InputError(
                    f"{name}, line {line}: there are {len(row)} fields, but the header has "
                    f"{width}. Put quotes around any value that contains {separator!r}. If "
                    "another table begins here, put a blank line before it, or save it apart."
                )
            rows.append([line, *((row[i] or None) if i < len(row) else None for i in picked)])
            line = skipped + reader.line_num + 1
            if len(rows) == _BATCH_ROWS:
                batches.append(pl.DataFrame(rows, schema, orient="row"))
                rows = []
    except csv.Error as error:
        raise InputError(
            f"{name}, line {line}: the row cannot be read ({error}). "
            'Close any open quote, and write a quote inside a quoted value as "".'
        ) from None
    return pl.concat([*batches, pl.DataFrame(rows, schema, orient="row")])


def _is_cut_off(text: bytes, separator: str) -> bool:
    """An export that was interrupted ends in mid-row, perhaps in the middle of a number."""
    if text.endswith(b"\n"):
        return False
    *_, before, last = [b"", *text[-HEAD_BYTES:].rsplit(b"\n", 2)]
    unquoted = [re.sub(rb'"[^"]*"', b"", line) for line in (before, last)]
    fields_before, fields = (line.count(separator.encode()) for line in unquoted)
    return bool(last.strip()) and b'"' not in unquoted[1] and fields < fields_before
