"""Awkward and bad input gives the right answer or a message that names the cause."""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from robustcast._utils.errors import InputError
from robustcast.estimators.boosting import AnchorBoosting
from robustcast.estimators.cross_validation import AnchorRegressionCV
from robustcast.estimators.forest import AnchorForest
from robustcast.estimators.linear import AnchorRegression
from tests.anchor.reference import confounded, dummies, textbook

X, y, level = confounded(n=900, levels=3)
FOREST = partial(AnchorForest, n_estimators=3, max_depth=3, random_state=0)
MODELS = [
    AnchorRegression,
    partial(AnchorRegression, alpha=0.1),
    AnchorRegressionCV,
    FOREST,
    partial(AnchorBoosting, n_estimators=5),
]


@pytest.mark.parametrize("make", MODELS)
@pytest.mark.parametrize(
    "changed",
    [np.c_[np.full(900, 0.1), X], np.c_[X, X[:, 0]], X + 1e9, np.asfortranarray(X)],
    ids=["constant", "duplicate", "offset", "by column"],
)
def test_predictions_ignore_what_carries_no_information(make, changed):
    expected = make().fit(X, y, level).predict(X)
    predicted = make().fit(changed, y, level).predict(changed)
    if isinstance(make(), AnchorBoosting) and changed.min() > 0:
        # LightGBM always puts a bin edge at zero, so an offset moves its cuts a little.
        assert np.var(y - predicted) == pytest.approx(np.var(y - expected), rel=0.01)
    else:
        assert_allclose(predicted, expected, atol=1e-5)


def test_a_constant_gets_zero_and_duplicates_share_whatever_the_units():
    a, b, c, d = AnchorRegression().fit(X, y, level).coef_
    wider = np.c_[X, X[:, 0], np.full(900, 1e9 + 0.1)] * (
        units := np.array([1e8, 1e-8, 1, 1, 1e8, 1])
    )
    coef = AnchorRegression().fit(wider, y, level).coef_
    assert_allclose(coef * units, [a / 2, b, c, d, a / 2, 0], rtol=1e-8)


def test_levels_of_one_and_two_rows():
    labels = np.r_[7, 8, 8, level[3:]]
    assert_allclose(AnchorRegression().fit(X, y, labels).coef_, textbook(X, y, dummies(labels), 5))


def test_more_columns_than_rows_gives_the_smallest_exact_fit():
    X, y, level = confounded(n=8, p=10, levels=2)
    smallest = np.linalg.pinv(X - X.mean(axis=0), rcond=1e-10) @ y
    assert_allclose(AnchorRegression().fit(X, y, level).coef_, smallest, atol=1e-9)
    assert_allclose(AnchorRegression().partial_fit(X, y, level).coef_, smallest, atol=1e-9)
    for make in MODELS:
        assert np.isfinite(make().fit(X, y, level).predict(X)).all()


DAYS = np.datetime64("2024-03-30") + level
TEXT = np.array(["north", "süd", "west"])[level]


@pytest.mark.parametrize(
    "anchor",
    [
        level.tolist(),
        level * 10**12 - 5,
        level / 2,
        TEXT,
        TEXT.tolist(),
        TEXT[:, None],
        DAYS,
        DAYS.tolist(),
        pd.Series(TEXT),
        pd.Series(TEXT, dtype="category"),
        pd.Series(level, dtype="Int64"),
        pd.Series(pd.to_datetime(DAYS, utc=True).tz_convert("Europe/Berlin")),
        pd.DataFrame({"day": level}),
        pd.DataFrame({"dose": pd.Categorical(level / 2)}),
        pd.get_dummies(TEXT),
        pl.Series(TEXT),
        pl.Series(TEXT, dtype=pl.Categorical),
        pl.DataFrame({"day": DAYS, "city": TEXT}),
        dummies(level).astype(int),
    ],
)
def test_every_spelling_of_an_anchor_gives_one_fit(anchor):
    assert_allclose(AnchorRegression().fit(X, y, anchor).coef_, textbook(X, y, dummies(level), 5))


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_keep_their_names(library):
    frame = library.DataFrame(dict(zip("abcd", X.T, strict=True)))
    model = AnchorRegression().fit(frame, library.Series(y), level)
    assert list(model.feature_names_in_) == list("abcd")
    assert_allclose(model.coef_, textbook(X, y, dummies(level), 5))
    with pytest.raises(InputError, match="same order"):
        model.predict(frame[list("dcba")])


def holed(values, filler=np.nan):
    values = np.array(values, dtype=float if isinstance(filler, float) else object)
    values[(5, 2)[: values.ndim]] = filler
    return values


@pytest.mark.parametrize("make", MODELS)
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((holed(X), y, level), "Column 2 has NaN in row 5"),
        ((pd.DataFrame(holed(X, np.inf), columns=list("abcd")), y, level), "'c' has inf in row 5"),
        ((holed(X, 1e200), y, level), "row 5"),
        ((holed(X, "n/a"), y, level), "n/a"),
        ((pd.DataFrame({"a": y, "city": TEXT}), y, level), "'city'"),
        ((pl.DataFrame({"a": y, "day": DAYS}), y, level), "'day'"),
        ((X, holed(y), level), "'y' has NaN in row 5"),
        ((X, y, holed(level)), "row 5"),
        ((X, y, holed(X)), "column 2 .* row 5"),
        ((X, y, holed(TEXT, None)), "row 5"),
        ((X, y, [np.nan, *TEXT[1:]]), "row 0"),
        ((X, y, pd.Series(holed(TEXT, None), dtype="string")), "row 5"),
        ((X, y, pl.Series(holed(DAYS, None).tolist())), "row 5"),
        ((X, y[1:], level), "900 rows but y has 899"),
        ((X, y, level[1:]), "900 rows"),
        ((X, y, "day"), "not its name"),
        ((X, y, np.zeros(900)), "one level"),
        ((X, y, np.ones((900, 2))), "one level"),
        ((X, y, np.arange(900)), "as many levels as rows"),
        ((X, y, X[:, 0].round(3)), "as many levels as rows"),
    ],
)
def test_bad_data_is_named(make, arguments, message):
    with pytest.raises(InputError, match=message):
        make().fit(*arguments)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (AnchorRegression(-1), "gamma"),
        (AnchorRegression(np.nan), "gamma"),
        (AnchorRegression("5"), "gamma"),
        (AnchorRegression(alpha=-1), "alpha"),
        (AnchorRegression(l1_ratio=2), "l1_ratio"),
        (AnchorRegressionCV(gammas=[]), "gamma"),
        (AnchorRegressionCV(quantile=90), "quantile"),
        (AnchorRegressionCV(folds="random"), "blocked"),
        (AnchorRegressionCV(n_folds=1), "n_folds"),
        (AnchorForest(np.inf), "finite"),
        (AnchorBoosting(num_leaves=300), "at most 256"),
        (AnchorBoosting(learning_rate=0), "learning_rate"),
        (AnchorBoosting(n_estimators=0), "n_estimators"),
    ],
)
def test_bad_settings_are_named(model, message):
    with pytest.raises(InputError, match=message):
        model.fit(X, y, level)


def test_a_forgotten_anchor_is_not_silent():
    with pytest.warns(UserWarning, match="pass anchor="):
        AnchorRegression().fit(X, y)


def test_a_refused_batch_loses_nothing():
    model = AnchorRegression().partial_fit(X[:400], y[:400], level[:400])
    for batch in [(holed(X), y, level), (X, y, holed(TEXT, None)), (X, y, None), (X, y, X)]:
        with pytest.raises(InputError):
            model.partial_fit(*batch)
    model.partial_fit(X[400:], y[400:], level[400:])
    assert_allclose(model.coef_, textbook(X, y, dummies(level), 5))


def test_too_many_crossed_levels_are_refused():
    X, y, level = confounded(n=24_000, levels=6000)
    with pytest.raises(InputError, match="limit is 5,000"):
        AnchorRegression().fit(X, y, {"a": level, "b": level[::-1]})


@pytest.mark.parametrize(("n", "p", "alpha", "share"), [(200_000, 20, 0, 0.1), (40, 20_000, 1, 12)])
def test_memory_stays_in_proportion_to_the_input(n, p, alpha, share):
    X, y, level = confounded(n=n, p=p)
    tracemalloc.start()
    AnchorRegression(alpha=alpha).fit(X, y, level)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < share * X.nbytes


@pytest.mark.parametrize(
    "spell",
    [
        lambda days: days.dt.date,
        lambda days: days.dt.tz_localize("Europe/Paris"),
        lambda days: days.dt.to_period("D"),
        lambda days: days.dt.day.astype(object),
        lambda days: pl.Series(days.dt.day.to_numpy()).cast(pl.Decimal(5, 0)),
    ],
)
def test_forward_folds_follow_time_when_the_newest_rows_come_first(spell):
    day = np.arange(900)[::-1] // 30
    days = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"))
    model = AnchorRegressionCV(folds="forward")
    expected = model.fit(X, y, day).risks_
    assert_allclose(model.fit(X, y, spell(days)).risks_, expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: AnchorRegression().fit(X, y, np.ma.masked_equal(level, 1)), "anchor is missing"),
        (lambda: AnchorRegression().fit(X, y, pl.LazyFrame({"a": level})), "collect"),
        (lambda: AnchorRegression().fit(X, y, pd.DataFrame(X[:, :2], columns=[0, 0])), "Two col"),
        (lambda: AnchorRegression().fit(X, y, level, ["heavy"] * 900), "must be numbers"),
        (lambda: AnchorRegressionCV(quantile="high").fit(X, y, level), "between 0 and 1"),
    ],
)
def test_arguments_of_the_wrong_kind_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
