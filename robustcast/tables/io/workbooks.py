"""A workbook to a raw table: find the sheet and its header."""

import logging
import re
import zipfile

import polars as pl

from robustcast._utils.errors import InputError
from robustcast.tables import limits
from robustcast.tables.io.choosing import fitness
from robustcast.tables.io.delimited import HEAD_ROWS, find_header
from robustcast.tables.io.raw import LINE, EmptyTableError, Raw, Wanted, listed, quoted


def check_sheet_sizes(name: str, workbook: zipfile.ZipFile) -> None:
    """A sheet is loaded as a full rectangle, so one stray cell far away is costly."""
    for member in workbook.namelist():
        if member.startswith("xl/worksheets/"):
            with workbook.open(member) as sheet:
                corner = re.search(rb'dimension ref="\w+:([A-Z]+)(\d+)"', sheet.read(4096))
            if corner:
                columns = sum((c - 64) * 26**i for i, c in enumerate(reversed(corner[1])))
                remedy = "Delete the rows and columns beyond the table, or save it as CSV."
                cells = columns * int(corner[2])
                limits.check_limit(name, cells, limits.MAX_SHEET_CELLS, "cells on a sheet", remedy)


def read_workbook(name: str, data: bytes, wanted: Wanted) -> Raw:
    import fastexcel

    # It warns of every empty column.
    logging.getLogger("fastexcel").setLevel(logging.ERROR)
    try:
        book = fastexcel.read_excel(data)
        if wanted.sheet is not None and wanted.sheet not in book.sheet_names:
            raise InputError(
                f"{name} has no sheet {quoted(wanted.sheet)}. "
                f"Set --sheet to one of {listed(map(quoted, book.sheet_names), 25)}."
            )
        found = []
        for sheet in [wanted.sheet] if wanted.sheet else book.sheet_names:
            head = book.load_sheet(
                sheet, header_row=None, skip_rows=0, n_rows=HEAD_ROWS, dtypes="string"
            )
            if rows := head.to_polars().fill_null("").rows():
                position, _ = find_header(rows, wanted)
                score = fitness(rows[position], rows[position + 1 :], wanted)
                found.append((score, sheet, position, rows))
        if not found:
            raise EmptyTableError(f"{name} is empty. Export it again, with a header and rows.")
        score, sheet, position, rows = max(found, key=lambda choice: choice[0])
        alike = [choice[1] for choice in found if choice[0][0] == score[0] > 0]
        if len(alike) > 1:
            raise InputError(
                f"{name} has these columns on sheets {listed(map(quoted, alike))}. "
                "Choose one with --sheet."
            )
        body = book.load_sheet(
            sheet, header_row=None, skip_rows=position + 1, schema_sample_rows=None
        ).to_polars()
    except fastexcel.FastExcelError as error:
        reason = str(error).partition("\n")[0][:120]
        raise InputError(f"{name} cannot be opened ({reason}). Save it as xlsx or CSV.") from None
    header = [" ".join(cell.split()) for cell in rows[position]]
    kept = [pl.nth(i).alias(column) for i, column in wanted.pick(name, header).items()]
    return Raw(name, body.select(kept).with_row_index(LINE, position + 2), header)
