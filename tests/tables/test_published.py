"""Public data sets load as their publishers wrote them."""

from datetime import datetime

import pandas as pd
import polars as pl
import pytest

from robustcast.tables.columns import Columns
from robustcast.tables.profile.survey import survey
from robustcast.tables.read import read_frame, read_table
from robustcast.tables.table import SERIES, TARGET, TIME

# File, time, target, series key, frequency, rows, series and the last time.
PUBLISHED = [
    ("bike/hour.csv", "dteday hr", "cnt", "", "hourly", 17_379, 1, "2012-12-31 23:00"),
    ("bike/day.csv", "dteday", "cnt", "", "daily", 731, 1, "2012-12-31"),
    ("metro_traffic", "date_time", "traffic_volume", "", "hourly", 40_575, 1, "2018-09-30 23:00"),
    ("tourism", "Quarter", "Trips", "Region Purpose", "quarterly", 24_320, 304, "2017-10-01"),
    ("ansett", "Week", "Passengers", "Airports Class", "weekly", 7_407, 30, "1992-11-16"),
    ("fred/DGS10_2020-02.csv", "DATE", "DGS10", "", "business-daily", 15_158, 1, "2020-02-06"),
    ("fred/USREC.csv", "DATE", "USREC", "", "monthly", 2_040, 1, "2024-11-01"),
    ("fred/FEDFUNDS.csv", "observation_date", "FEDFUNDS", "", "monthly", 121, 1, "2025-08-01"),
]


@pytest.mark.parametrize("case", PUBLISHED, ids=lambda case: case[0])
def test_a_bare_file_is_understood(shared, case):
    path, time, target, key, *expected, last = case
    table = survey(shared / "data" / path, {}).table
    roles = (table.columns.time, table.columns.target, table.columns.series)
    assert roles == (tuple(time.split()), target, tuple(key.split()))
    assert [table.grid.name, table.frame.height, table.frame[SERIES].n_unique()] == expected
    assert table.frame[TIME].max() == datetime.fromisoformat(last)


@pytest.mark.parametrize(
    ("name", "extra", "frequency"),
    [("md_2019-10", 1, "monthly"), ("md_2025-09", 1, "monthly"), ("qd_2025-09", 2, "quarterly")],
)
def test_extra_header_rows_are_left_out(shared, name, extra, frequency):
    path = shared / f"data/fred_md/fred_{name}.csv"
    table = read_table(path, Columns("sasdate", "UNRATE", past="INDPRO"))
    plain = pd.read_csv(path)[extra:].dropna(subset="sasdate")
    assert table.grid.name == frequency
    assert table.frame[TIME].to_list() == pd.to_datetime(plain["sasdate"]).to_list()
    assert table.frame["INDPRO"].to_list() == pytest.approx(plain["INDPRO"].to_list())


def test_five_files_are_five_cities_with_their_faults_found(shared):
    found = survey(shared / "data/pm25_five_cities/*.csv", {"target": "PM_US Post"})
    empty = found.table.frame.group_by(SERIES, maintain_order=True).agg(pl.col(TARGET).null_count())
    assert dict(empty.rows()) == {
        "BeijingPM": 2_197,
        "ChengduPM": 23_684,
        "GuangzhouPM": 20_232,
        "ShanghaiPM": 18_545,
        "ShenyangPM": 30_904,
    }
    assert [warning.split(" lies")[0].split(" appears")[0] for warning in found.warnings] == [
        "999990 in 'precipitation' and 'Iprec'",
        "-9999 in 'DEWP' and 'HUMI'",
        "'PM_City Station'",
    ]


def test_tables_with_no_time(shared):
    books = read_frame(shared / "data/sachs/xls", file_column="condition")
    text = read_frame(shared / "data/sachs/sachs.2005.continuous.txt")
    assert books["condition"].n_unique() == 9
    assert books.drop("condition").to_numpy() == pytest.approx(text.to_numpy())
    assert read_frame(shared / "data/college_distance").shape == (4_739, 15)
