import dask
import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose

import robustcast as rc
from rigs.cluster import shops, sites
from robustcast.estimators import causes_dask
from robustcast.tables.tidy import tidy

INPUTS = ["cause", "effect", "far"]
ALL = sites(3300).to_pandas().assign(weight=lambda rows: rows.batch % 3)
KEPT = "not 900 <= row < 1200"
ROWS = ALL.assign(row=ALL.index).query(KEPT)


@pytest.fixture(scope="module")
def frame(tmp_path_factory):
    """Eleven files, whose indexes repeat, and one of which the filter empties."""
    folder = tmp_path_factory.mktemp("parts")
    for start in range(0, len(ALL), 300):
        part = ALL.assign(row=ALL.index)[start : start + 300]
        part.to_parquet(folder / f"{start:04}.parquet", index=False)
    with dask.config.set(scheduler="synchronous"):
        yield dd.read_parquet(folder).query(KEPT)


@pytest.fixture
def too_large_to_gather(monkeypatch):
    monkeypatch.setattr(causes_dask, "MOST_CELLS_GATHERED", 0)


def test_moments(frame):
    found = rc.Moments.from_rows(frame[INPUTS], frame["weight"])
    assert found.count == np.count_nonzero(ROWS.weight)
    expected = np.cov(ROWS[INPUTS].T, fweights=ROWS.weight, ddof=0) * ROWS.weight.sum()
    assert_allclose(found.scatter, expected, atol=1e-4)
    summary = rc.summarise(frame, target="y", inputs=INPUTS, by="site")
    assert {site: part.count for (site,), part in summary.groups.items()} == dict(
        ROWS.site.value_counts()
    )


@pytest.mark.parametrize("anchor", ["site", ["site", "batch"], ["batch", "cause"]])
def test_anchor_regression(frame, anchor):
    found, expected = (
        rc.AnchorRegression(gamma=7).fit(rows[INPUTS], rows.y, rows[anchor], rows.weight)
        for rows in (frame, ROWS)
    )
    assert_allclose(found.coef_, expected.coef_, atol=1e-7)
    assert_allclose(found.predict(ROWS[INPUTS]), expected.predict(ROWS[INPUTS]), atol=1e-6)


def test_icp_on_a_small_frame_is_icp_on_its_rows(frame):
    found, expected = (rc.icp(rows[INPUTS], rows.y, rows.site) for rows in (frame, ROWS))
    assert found.to_dict() == expected.to_dict()


@pytest.mark.usefixtures("too_large_to_gather")
@pytest.mark.parametrize("test", ["chow", "residual"])
def test_icp_from_partitions(frame, test):
    found, expected = (
        rc.icp(rows[INPUTS], rows.y, rows.site, test=test, always=["far"]) for rows in (frame, ROWS)
    )
    assert found.p_values == pytest.approx(expected.p_values, rel=1e-4)


@pytest.mark.usefixtures("too_large_to_gather")
def test_blocks_do_not_depend_on_the_partitions(frame):
    whole = dd.from_pandas(ROWS, npartitions=1)
    found, expected = (rc.icp(rows[INPUTS], rows.y, rows.site) for rows in (frame, whole))
    assert (found.test, found.causes) == ("block", ["cause"])
    assert found.p_values == pytest.approx(expected.p_values, rel=1e-4)


@pytest.mark.usefixtures("too_large_to_gather")
def test_icp_refuses_what_moments_cannot_serve(frame):
    with pytest.raises(rc.InputError, match="use test chow, residual, block"):
        rc.icp(frame[INPUTS], frame.y, frame.site, test="ks")
    with pytest.raises(rc.InputError, match="two values"):
        rc.icp(frame[INPUTS], frame.y > 2, frame.site)


def test_bad_frames_are_named(frame):
    fit = rc.AnchorRegression().fit
    for y in (ROWS.y, frame.y.repartition(npartitions=2), frame.y[frame.batch > 0]):
        with pytest.raises(rc.InputError, match="columns of one Dask frame"):
            fit(frame[INPUTS], y, frame.site)
    with pytest.raises(rc.InputError, match=r"partition \d+: Column 'y' has NaN"):
        fit(frame[INPUTS], frame.y.where(frame.row != 700), frame.site)
    with pytest.raises(rc.InputError, match="one level"):
        fit(frame[INPUTS], frame.y, frame.batch * 0)
    with pytest.raises(rc.InputError, match="no rows"):
        rc.Moments.from_rows(frame[frame.row < 0][INPUTS])


def test_predicting_a_dask_frame_goes_by_its_column_names(frame):
    fit = rc.AnchorRegression().fit(frame[INPUTS], frame.y, frame.site)
    assert_allclose(fit.predict(frame[INPUTS]), fit.predict(ROWS[INPUTS]))
    with pytest.raises(rc.InputError, match="same order"):
        fit.predict(frame[INPUTS[::-1]])


def test_what_needs_rows_in_memory_says_so(frame):
    fit = rc.AnchorRegression().fit(frame[INPUTS], frame.y, frame.site)
    for call in (fit.partial_fit, fit.conditional_risk, rc.AnchorRegressionCV().fit, rc.hidden_icp):
        for arguments in (
            (frame[INPUTS], frame.y, frame.site),
            (ROWS[INPUTS], frame.y, ROWS.site),
            (ROWS[INPUTS], ROWS.y, frame.site),
        ):
            with pytest.raises(rc.InputError, match=r"Call \.compute"):
                call(*arguments)
    with pytest.raises(rc.InputError, match=r"partition \d+: Moments need a number"):
        rc.Moments.from_rows(frame[["y", "site"]])


def test_icp_keeps_a_factor_whose_partitions_have_other_categories(frame):
    X, rows = (data[["cause"]].assign(age=data.row // 700) for data in (frame, ROWS))
    found = rc.icp(X.astype({"age": "category"}), frame.y, frame.batch, test="chow")
    expected = rc.icp(rows.astype({"age": "category"}), ROWS.y, ROWS.batch, test="chow")
    assert "age=1" in expected.intervals
    assert found.intervals == expected.intervals


def test_a_table_is_read_from_a_dask_frame_indexed_by_time():
    rows = shops(3, 40)
    columns = rc.Columns(time=("day",), target="sold", series=("shop",))
    indexed = dd.from_pandas(rows.to_pandas().set_index("day"), npartitions=3)
    assert tidy(indexed, columns).frame.equals(tidy(rows, columns).frame)
