import tracemalloc

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import robustcast as rc
from robustcast.estimators import summaries
from tests.scale.cluster import sites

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
