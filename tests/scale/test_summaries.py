import os
import tracemalloc
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import robustcast as rc
from rigs.cluster import sites
from robustcast.estimators import summaries

INPUTS = ["cause", "effect", "far"]
ROWS = sites(3000)
OPTIONS = {"target": "y", "inputs": INPUTS, "by": ["site", "batch"]}


@pytest.fixture(params=["frame", "polars", "pandas", "files", "pattern", "folders"])
def source(request, tmp_path, monkeypatch):
    monkeypatch.setattr(summaries, "_CELLS_PER_PIECE", 6 * 700)
    batches = [ROWS[:1], ROWS[:0], ROWS[1:1900], ROWS[1900:]]
    if request.param == "folders":
        ROWS.write_parquet(tmp_path / "data", partition_by="site")
        for file in tmp_path.rglob("*.parquet"):
            pl.read_parquet(file.read_bytes()).drop("site").write_parquet(file)
        (tmp_path / "data/_temporary").mkdir()
        ROWS.write_parquet(tmp_path / "data/_temporary/0.parquet")
        return tmp_path / "data"
    files = [tmp_path / f"{number}.parquet" for number in range(len(batches))]
    for batch, file in zip(batches, files, strict=True):
        batch.write_parquet(file, row_group_size=500)
    return {
        "frame": ROWS,
        "polars": iter(batches),
        "pandas": (batch.to_pandas() for batch in batches),
        "files": [*files, files[2]],
        "pattern": f"{tmp_path}/*.parquet",
    }[request.param]


def test_every_source_gives_each_groups_own_moments(source):
    summary = rc.summarise(source, **OPTIONS)
    assert len(summary.groups) == 36
    for label, rows in ROWS.group_by("site", "batch"):
        values, found = rows.select(*INPUTS, "y").to_numpy(), summary.groups[label]
        assert found.count == len(values)
        assert_allclose(found.mean, values.mean(axis=0), rtol=1e-12)
        assert_allclose(found.scatter, np.cov(values.T, ddof=0) * len(values), atol=1e-5)


@pytest.mark.parametrize("by", [["site"], ["site", "batch"]])
@pytest.mark.parametrize("settings", [{"gamma": 7}, {"gamma": 0}, {"gamma": 3, "alpha": 0.1}])
def test_a_fit_to_the_summary_is_the_fit_to_the_rows(by, settings):
    summary = rc.summarise(ROWS[:999], **OPTIONS) + rc.summarise(ROWS[999:], **OPTIONS)
    fit = rc.AnchorRegression(**settings).fit_summary(summary.grouped(by))
    expected = rc.AnchorRegression(**settings).fit(ROWS[INPUTS], ROWS["y"], anchor=ROWS[by])
    assert_allclose(fit.coef_, expected.coef_, atol=1e-7)
    assert_allclose(fit.predict(ROWS[INPUTS]), expected.predict(ROWS[INPUTS]), atol=1e-6)


def test_rows_can_be_added_to_a_fit_to_a_summary():
    early, late = ROWS[:2500], ROWS[2500:]
    fit = rc.AnchorRegression().fit_summary(rc.summarise(early, **OPTIONS).grouped("site"))
    fit.partial_fit(late[INPUTS], late["y"], anchor=late["site"])
    expected = rc.AnchorRegression().fit(ROWS[INPUTS], ROWS["y"], anchor=ROWS["site"])
    assert_allclose(fit.coef_, expected.coef_, atol=1e-7)


def counts(data, by):
    summary = rc.summarise(data, target="y", inputs=INPUTS, by=by)
    return {label: group.count for (label,), group in summary.groups.items()}


@pytest.mark.parametrize("zone", ["+05:30", "-09:30", "+02:00", "Europe/Berlin", "UTC"])
def test_times_with_a_zone_are_the_same_labels_from_every_source(zone, tmp_path, monkeypatch):
    monkeypatch.setattr(summaries, "_CELLS_PER_PIECE", 5 * 700)
    # These hours hold both passes of 02:00 in Berlin.
    hours = pd.date_range("2023-10-28 22:00", periods=6, freq="h", tz="UTC")
    rows = ROWS.to_pandas().assign(hour=hours.repeat(500).tz_convert(zone))
    rows.to_parquet(file := tmp_path / "rows.parquet")
    before = dict(os.environ)
    in_polars = ROWS.with_columns(hour=pl.Series(hours.repeat(500).tz_convert("Asia/Kolkata")))
    assert counts([file, rows, in_polars], "hour") == dict.fromkeys(hours, 1500)
    assert counts(file, "site") == counts(ROWS, "site")
    assert dict(os.environ) == before

    fit = rc.AnchorRegression().fit_summary(rc.summarise(file, **OPTIONS | {"by": "hour"}))
    later = rows[:700].assign(y=rows.y + 5)
    fit.partial_fit(later[INPUTS], later.y, anchor=later.hour)
    both = pd.concat([rows, later])
    expected = rc.AnchorRegression().fit(both[INPUTS], both.y, anchor=both.hour.astype("int64"))
    assert_allclose(fit.coef_, expected.coef_, atol=1e-7)


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["01", "02", "10"], [1, 2, 10]),
        (["01", "1"], ["01", "1"]),
        (["1.1", "1.10", "2"], ["1.1", "1.10", "2"]),
        (["007", "a%2Fb, c"], ["007", "a/b, c"]),
        (["2024-01-31", "2024-02-01"], [date(2024, 1, 31), date(2024, 2, 1)]),
    ],
)
def test_folder_names_are_typed_together_and_kept_apart(names, labels, tmp_path):
    for name in names:
        (tmp_path / f"shop={name}").mkdir()
        ROWS.write_parquet(tmp_path / f"shop={name}/0.parquet")
    assert counts(tmp_path, "shop") == dict.fromkeys(labels, len(ROWS))


def test_a_folder_name_yields_to_the_files_own_column_and_may_be_missing(tmp_path):
    folder = tmp_path / "site=all/shop=__HIVE_DEFAULT_PARTITION__"
    folder.mkdir(parents=True)
    ROWS.write_parquet(folder / "0.parquet")
    assert counts(folder, "site") == counts(ROWS, "site")
    with pytest.raises(rc.InputError, match=r"0.parquet: .*'shop' is missing"):
        counts(folder, "shop")
    with pytest.raises(rc.InputError, match=r"0.parquet: .*no column 'town'.*'shop'"):
        counts(folder, "town")


def test_a_folder_gives_all_its_parquet_files_whatever_their_suffix(tmp_path):
    for name in ("a.parquet", "b.PARQUET", "c.pq", "d.parquet.gzip", "000000_0"):
        ROWS.write_parquet(tmp_path / name)
    (tmp_path / "notes.txt").write_text("Exported on Monday.")
    assert sum(counts(tmp_path, "site").values()) == 5 * len(ROWS)
    (tmp_path / "e.parquet").touch()
    with pytest.raises(rc.InputError, match=r"e\.parquet cannot be read"):
        counts(tmp_path, "site")


def test_whole_floats_and_categories_label_groups_and_decimals_are_numbers():
    rows, expected = ROWS.to_pandas(), counts(ROWS, "batch")
    assert counts(ROWS.cast({"batch": pl.Float64}), "batch") == expected
    halves = rows.assign(batch=(rows.batch / 2).astype("category"))
    assert counts(halves, "batch") == {label / 2: count for label, count in expected.items()}
    exact = rc.summarise(rows.assign(y=rows.y.map(Decimal)), **OPTIONS)
    assert_allclose(exact.pooled().mean[-1], rows.y.mean())


def test_icp_on_the_summary():
    summary = rc.summarise(ROWS, **OPTIONS)
    expected = rc.icp(ROWS[INPUTS], ROWS["y"], ROWS["site"], test="chow")
    for found in (summary.icp("site", test="chow"), summary.grouped("site").icp("site")):
        assert found.p_values == pytest.approx(expected.p_values, rel=1e-4)
    blocked = summary.icp("site")
    assert (blocked.test, blocked.causes) == ("block", ["cause"])


def test_memory_does_not_grow_with_the_stream():
    def peak(batches):
        tracemalloc.start()
        summary = rc.summarise((ROWS for _ in range(batches)), **OPTIONS)
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert summary.pooled().count == batches * len(ROWS)
        return highest

    assert peak(30) < 1.5 * peak(3)


@pytest.mark.parametrize(
    ("data", "changes", "message"),
    [
        (ROWS, {"target": "z"}, "no column 'z'"),
        (ROWS, {"target": "cause"}, "named twice"),
        (ROWS, {"inputs": "site"}, "'site' does not hold numbers"),
        (ROWS.to_pandas(), {"inputs": "site"}, "'site' does not hold numbers"),
        (ROWS, {"by": "far"}, "'far' holds fractions"),
        ([ROWS, ROWS.with_columns(pl.col("y").shift(-1))], {}, "batch 1: .*'y' .* row 2999"),
        (ROWS.with_columns(pl.col("site").shift(1)), {}, "'site' is missing .* row 0"),
        (
            [ROWS, ROWS.cast({"batch": pl.String})],
            {},
            "'batch' holds numbers in some rows .* and text",
        ),
        (
            [
                ROWS.cast({"batch": pl.Date}),
                ROWS.cast({"batch": pl.Date}).cast({"batch": pl.Datetime}),
            ],
            {},
            "'batch' holds dates in some rows .* and times",
        ),
        ([], {}, "no rows"),
        ([np.zeros((2, 2))], {}, "Batch 0 is a ndarray"),
        (ROWS.lazy(), {}, "is a LazyFrame"),
        ("nowhere/*.parquet", {}, "No Parquet file"),
        (__file__, {}, "cannot be read as Parquet"),
        (ROWS, {"executor": "tcp://127.0.0.1:1"}, "Pass a Dask client"),
    ],
)
def test_bad_input_is_named(data, changes, message):
    with pytest.raises(rc.InputError, match=message):
        rc.summarise(data, **OPTIONS | changes)


def test_too_many_groups_are_refused(monkeypatch):
    monkeypatch.setattr(summaries, "MAX_SUMMARY_BYTES", 700 * 30)
    for data in (ROWS, ROWS.partition_by("site")):
        with pytest.raises(rc.InputError, match="more than 30 groups"):
            rc.summarise(data, **OPTIONS)
