import subprocess
import sys
from functools import reduce
from operator import add

import numpy as np
import pytest
from numpy.testing import assert_allclose

from robustcast._utils.errors import InputError
from robustcast._utils.packing import pack, unpack
from robustcast.core.moments import GroupedMoments, Moments


def assert_summarises(moments, rows, weights=None, tolerance=1e-10):
    weights = np.ones(len(rows)) if weights is None else weights
    assert moments.count == np.count_nonzero(weights)
    assert moments.weight == pytest.approx(weights.sum())
    assert_allclose(moments.mean, np.average(rows, 0, weights), atol=tolerance)
    covariance = np.cov(rows.T, aweights=weights, ddof=0)
    assert_allclose(moments.scatter / moments.weight, covariance, atol=tolerance)


@pytest.mark.parametrize("seed", range(20))
def test_any_cut_of_the_rows_merges_to_the_whole(seed):
    rng = np.random.default_rng(seed)
    rows, weights = rng.normal(size=(40, 3)), rng.integers(0, 4, 40) / 2
    pieces = np.split(np.arange(40), np.sort(rng.integers(0, 41, 6)))
    parts = [Moments.from_rows(rows[piece], weights[piece]) for piece in pieces]
    for merged in (Moments.merge(parts), reduce(add, parts), reduce(add, parts[::-1])):
        assert_summarises(merged, rows, weights)


def test_scaling_is_reweighting_and_selecting_is_slicing():
    rows = np.random.default_rng(0).normal(size=(20, 3))
    faded = Moments.from_rows(rows[:10]).scaled(0.25) + Moments.from_rows(rows[10:])
    assert_summarises(faded.select([2, 0]), rows[:, [2, 0]], np.repeat([0.25, 1], 10))
    assert_summarises(unpack(Moments, pack(faded)), rows, np.repeat([0.25, 1], 10))


def test_an_offset_costs_no_precision_and_a_constant_has_no_scatter():
    rows = np.random.default_rng(0).normal(size=(3000, 3)) * [1, 1, 0] + [1e9, 0, 0.1]
    parts = [Moments.from_rows(piece) for piece in np.split(rows, 100)]
    for merged in (Moments.merge(parts), reduce(add, parts)):
        assert_allclose(merged.scatter / 2999, np.cov((rows - rows[0]).T), atol=1e-6)
        assert not merged.scatter[2].any()


def test_groups_match_their_rows_and_split_the_scatter():
    rng = np.random.default_rng(1)
    rows, codes = rng.normal(size=(60, 3)), rng.choice([0, 1, 3], 60)
    groups = GroupedMoments.from_rows(rows, codes)
    assert groups[2].count == 0
    assert_summarises(groups[3], rows[codes == 3])
    assert_summarises(groups[[0, 1]].pooled(), rows[codes < 2])
    assert_summarises(GroupedMoments.stack(groups).pooled(), rows)
    between = np.cov(groups.means[codes].T, ddof=0) * 60
    assert_allclose(groups.between().scatter, between)
    assert_allclose(Moments.merge(group.as_level() for group in groups).scatter, between)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Moments.from_rows([[1, np.nan], [2, 3]]), "Column 1"),
        (lambda: Moments.from_rows([[np.inf, 1], [2, 3]]), "Column 0"),
        (lambda: Moments.from_rows([1, 2]), "matrix"),
        (lambda: Moments.from_rows([[1], [2]], [1, -1]), "Row 1"),
        (lambda: Moments.empty(1) + Moments.empty(2), "same columns"),
        (lambda: Moments.merge([]), "no moments"),
        (lambda: GroupedMoments.from_rows([[1], [2]], [0, -1]), "group code"),
        (lambda: GroupedMoments.stack([Moments.from_rows([[1]]).scaled(2)]), "unweighted"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_the_fit_from_moments_imports_nothing_heavy():
    code = "import sys, robustcast.core.anchor; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numba", "sklearn", "scipy.stats"} & set(loaded)
