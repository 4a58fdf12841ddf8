import numpy as np
import pytest

from robustcast.core.anchor.rolling import RollingAnchor, Steps

WIDTH, SERIES, ROWS_PER_BLOCK, BLOCKS = 5, 3, 4, 12


def problem(seed):
    random = np.random.default_rng(seed)
    shifts = np.repeat(random.normal(size=(WIDTH, BLOCKS, SERIES)), ROWS_PER_BLOCK, axis=1)
    rows = shifts + random.normal(size=shifts.shape)
    rows[-1] += rows[0] - 2 * rows[1]
    weights = random.uniform(0.2, 2, rows.shape[1:]) * (random.random(rows.shape[1:]) > 0.1)
    return rows, weights


def roll(state, rows, weights, blocks, blocks_per_level, gammas, penalty):
    span = slice(blocks.start * ROWS_PER_BLOCK, blocks.stop * ROWS_PER_BLOCK)
    closes = (np.array(blocks) + 1) % blocks_per_level == 0
    schedule = Steps(
        np.arange(len(blocks) + 1) * ROWS_PER_BLOCK, closes, *[np.ones_like(closes)] * 2
    )
    penalties = np.full((len(state.decays), len(gammas), WIDTH), penalty)
    priors = np.zeros((len(blocks), len(gammas), WIDTH))
    return state.roll(rows[:, span], weights[span], schedule, np.array(gammas), penalties, priors)


def on_transformed_rows(rows, weights, blocks_per_level, half_life, gamma, penalty):
    """Weighted ridge least squares on (I + (√gamma - 1) P) rows, with P built in full."""
    level = np.repeat(np.arange(rows.shape[1]) // (ROWS_PER_BLOCK * blocks_per_level), SERIES)
    cell = level * SERIES + np.tile(np.arange(SERIES), rows.shape[1])
    root = np.sqrt(weights.ravel() * 0.5 ** ((level.max() + 1 - level) / half_life))[:, None]

    def projection(onto):
        return (root * onto) @ np.linalg.pinv(root * onto)

    ones = np.ones((len(cell), 1))
    anchors = projection(np.eye(cell.max() + 1)[cell]) - projection(ones)
    data = root * np.hstack([rows.reshape(WIDTH, -1).T, ones])
    data = data + (gamma**0.5 - 1) * anchors @ data
    inputs = np.vstack([np.delete(data, WIDTH - 1, axis=1), penalty**0.5 * np.eye(WIDTH)])
    return np.linalg.lstsq(inputs, np.append(data[:, WIDTH - 1], np.zeros(WIDTH)))[0]


@pytest.mark.parametrize("blocks_per_level", [1, 3])
@pytest.mark.parametrize("half_life", [np.inf, 2.5])
@pytest.mark.parametrize("penalty", [1e-9, 4.0])
def test_the_fit_from_moments_is_least_squares_on_the_transformed_rows(
    blocks_per_level, half_life, penalty
):
    rows, weights = problem(0)
    gammas = [0.0, 1.0, 7.0]
    state = RollingAnchor.empty(np.array([half_life]), np.ones((1, WIDTH), bool))
    fits = roll(state, rows, weights, range(BLOCKS), blocks_per_level, gammas, penalty)
    for blocks in (6, BLOCKS):
        seen = slice(blocks * ROWS_PER_BLOCK)
        for gamma, fit in zip(gammas, fits[blocks - 1, 0], strict=True):
            expected = on_transformed_rows(
                rows[:, seen], weights[seen], blocks_per_level, half_life, gamma, penalty
            )
            assert fit == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("seed", range(5))
def test_it_does_not_matter_where_the_calls_are_cut(seed):
    rows, weights = problem(seed)
    cut = np.random.default_rng(seed).integers(1, BLOCKS)
    active = np.array([[True] * WIDTH, [True, False, True, False, True]])
    whole, parts = (RollingAnchor.empty(np.array([9.0, 2.0]), active) for _ in range(2))
    expected = roll(whole, rows, weights, range(BLOCKS), 3, [4.0], 1.0)
    found = [roll(parts, rows, weights, b, 3, [4.0], 1.0) for b in (range(cut), range(cut, BLOCKS))]
    assert np.concatenate(found) == pytest.approx(expected, abs=1e-10)


def test_a_short_memory_corrects_only_its_own_columns_of_the_long_one():
    rows, weights = problem(1)
    rows[-1, -16:] += 3 * rows[0, -16:]
    active = np.array([[True] * WIDTH, [True, False, False, False, True]])
    state = RollingAnchor.empty(np.array([np.inf, 1.0]), active)
    long, short = roll(state, rows, weights, range(BLOCKS), 1, [1.0], 0.1)[-1, :, 0]
    assert short[1:4] == pytest.approx(long[1:4])
    assert long[0] < 3 < short[0] < 4.5
