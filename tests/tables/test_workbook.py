from datetime import datetime
from io import BytesIO
from zipfile import ZipFile

import polars as pl
import pytest

from robustcast._utils.errors import InputError
from robustcast.tables.grid import Grid
from robustcast.tables.io.write import to_workbook, write_table


def test_dates_and_numbers_are_real_and_text_stays_text(tmp_path):
    names = ["007", "=1+1", "1e5", "2024-01-01", "https://example.org", "<r>&</r>", "_x0041_"]
    frame = pl.DataFrame(
        {
            "=series": names,
            "time": [datetime(2025, 3, 1, hour, 30) for hour in range(7)],
            "forecast": [0.125, -1e-300, None, float("nan"), 1.05676, 1e20, 0.0],
        }
    )
    write_table(frame, tmp_path / "out.XLSX")
    read = pl.read_excel(tmp_path / "out.XLSX")
    assert read.columns == frame.columns
    assert read.rows() == frame.fill_nan(None).rows()
    sheet = ZipFile(tmp_path / "out.XLSX").read("xl/worksheets/sheet1.xml")
    assert b"<f>" not in sheet
    assert b"hyperlink" not in sheet


def test_a_time_keeps_its_wall_clock_and_shows_its_offset():
    grid = Grid("second", 3600, timezone="Europe/Berlin")
    start = grid.period_of("2025-10-26 02:00")
    book = to_workbook(pl.DataFrame({"time": grid.times([start, start + 1])}), grid)
    assert pl.read_excel(book)["time"].to_list() == [datetime(2025, 10, 26, 2)] * 2
    styles = ZipFile(BytesIO(book)).read("xl/styles.xml")
    assert b"+0200" in styles
    assert b"+0100" in styles


def test_what_a_sheet_cannot_hold():
    old = to_workbook(pl.DataFrame({"time": [datetime(1659, 1, 1)]}))
    assert pl.read_excel(old).item().startswith("1659-01-01")
    with pytest.raises(InputError, match="Use CSV"):
        to_workbook(pl.DataFrame({"step": pl.int_range(2**20, eager=True)}))
