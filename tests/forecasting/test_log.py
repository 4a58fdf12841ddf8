from dataclasses import replace

import numpy as np
import pytest

from robustcast._utils.errors import InputError
from robustcast._utils.packing import pack, unpack
from robustcast.forecasting.log import ForecastLog, join

NAN = np.nan


def log(series, edges, value=None, **fields):
    actual = np.tile(np.arange(edges[0], edges[-1], dtype=float), (len(series), 1))
    actual = actual if value is None else np.full_like(actual, value)
    inputs = fields.pop("inputs", actual[None])
    return ForecastLog(series, ("x",), np.array(edges), actual, actual + 1, inputs, **fields)


def test_cuts_and_batches_join_to_the_whole():
    whole = log(("a", "b"), [10, 13, 16, 18], gamma=np.array([1.0, 2, 3]))
    whole = replace(whole, external={"theirs": whole.actual * 2}, planned=whole.actual > 14)
    part = whole.cut(14, 99)
    assert (part.edges.tolist(), part.gamma.tolist()) == ([14, 16, 18], [2, 3])
    assert part.external["theirs"][1].tolist() == [28, 30, 32, 34]
    batches = list(whole.in_batches(cells=30))
    assert len(batches) == 3
    assert pack(join(batches)) == pack(unpack(ForecastLog, pack(whole)))


def test_a_later_log_stands_and_what_none_holds_is_missing():
    joined = join([log(("a",), [0, 1, 2], 5), log(("b", "a"), [1, 2, 3], 7)], ("c",))
    assert joined.series == ("c", "a", "b")
    np.testing.assert_equal(joined.actual, [[NAN] * 3, [5, 7, 7], [NAN, 7, 7]])
    assert joined.bounds is joined.gamma is None


def test_categories_keep_their_meaning_when_their_codes_differ():
    first = log(("a",), [0, 2], inputs=np.array([[[0.0, 1]]]), labels={"x": ("rain", "sun")})
    second = log(("a",), [2, 5], inputs=np.array([[[0, NAN, 1]]]), labels={"x": ("fog", "sun")})
    joined = join([first, second])
    assert joined.labels == {"x": ("rain", "sun", "fog")}
    np.testing.assert_equal(joined.inputs[0, 0], [0, 1, 2, NAN, 1])


def test_a_watched_forecast_takes_the_place_of_ours_and_of_its_bounds():
    ours = log(("a",), [0, 2], bounds=np.zeros((4, 1, 2)), external={"theirs": np.ones((1, 2))})
    watched = ours.watching("theirs")
    assert (watched.forecast.tolist(), watched.bounds) == ([[1, 1]], None)
    with pytest.raises(InputError, match="'other'"):
        ours.watching("other")
