"""A stream whose covariates come more often than its target."""

from datetime import datetime

import pytest
from numpy.testing import assert_allclose

from robustcast._utils.errors import InputError
from robustcast.tables.tidy import tidy
from tests.services.ingest.helpers import load, pull, send
from tests.tables.test_finer import COLUMNS, months, running

NOW = datetime(2020, 1, 10)


@pytest.mark.parametrize("sources", [["all.csv"], ["[xy].csv"], ["y.csv", "x.csv"]], ids=str)
def test_each_new_month_gives_the_quarters_of_one_load(
    sqlite_store, make_stream, tmp_path, sources
):
    stream = make_stream(*sources, time="t", known="x")
    for known in (1, 2, 3):
        rows = running(months(pattern=(-9, 0, 9)), known)
        rows.write_csv(tmp_path / "all.csv")
        rows.drop("y").write_csv(tmp_path / "x.csv")
        rows.drop("x").drop_nulls().write_csv(tmp_path / "y.csv")
        pull(sqlite_store, stream, NOW)
        assert_allclose(load(sqlite_store, stream).frame["x"], tidy(rows, COLUMNS).frame["x"])


def test_months_cannot_be_pushed_beside_quarters(sqlite_store, make_stream):
    with pytest.raises(InputError, match="Push one value for each period"):
        send(sqlite_store, make_stream(time="t", known="x"), months().write_csv(), NOW)
