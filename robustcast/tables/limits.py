"""The sizes past which input is refused, before memory is spent on it."""

from robustcast._utils.errors import InputError

MAX_BYTES = 2**30
"""One text file or workbook, unpacked."""
MAX_EXPANSION = 200
"""How many times its own size an archive may unpack to, once past `SMALL_BYTES`."""
SMALL_BYTES = 64 * 2**20
MAX_FILES = 20_000
MAX_COLUMNS = 10_000
MAX_ROWS = 50_000_000
MAX_CELLS = 200_000_000
"""Rows times the columns that are read."""
MAX_SHEET_CELLS = 30_000_000
MAX_SERIES = 100_000
MAX_PERIODS = 5_000_000
"""From the first time to the last: nine and a half years of minutes."""
MAX_GRID_CELLS = 100_000_000
"""Series times periods."""
MAX_VALUE = 1e30
"""Squares of products must stay finite. Larger numbers are in practice fill values."""
MAX_LABEL = 200
"""Characters in a series name or a category."""


def check_limit(place: str, size: int, limit: int, things: str, remedy: str) -> None:
    if size > limit:
        raise InputError(f"{place} has {size:,} {things}; the limit is {limit:,}. {remedy}")


def check_shape(place: str, rows: int, columns: int) -> None:
    check_limit(place, columns, MAX_COLUMNS, "columns", "Export only the columns that you use.")
    remedy = "Use a shorter history or fewer series."
    check_limit(place, rows, MAX_ROWS, "rows", remedy)
    check_limit(place, rows * columns, MAX_CELLS, "cells", remedy)


def check_span(place: str, series: int, periods: int) -> None:
    """Refuse a grid that would be too large to hold."""
    check_limit(place, series, MAX_SERIES, "series", "Check --series, or split the data.")
    remedy = "Look for a mistyped year, or use a coarser --frequency or a shorter history."
    check_limit(place, periods, MAX_PERIODS, "periods from first to last", remedy)
    check_limit(place, series * periods, MAX_GRID_CELLS, "series-periods", remedy)
