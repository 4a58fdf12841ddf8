"""What changed, from the rolling moments: which slopes, and by how much."""

import math

import numpy as np

from robustcast._utils.arrays import Floats
from robustcast.monitoring.moments import PAST, RESIDUAL, TARGET, RollingMoments
from robustcast.monitoring.report import Change
from robustcast.monitoring.rolling import WINDOW

_MOST_NAMED = 5


def find_changes(
    moments: RollingMoments,
    length: int,
    evidence: Floats,
    variables: tuple[str, ...],
) -> tuple[Change, ...]:
    """The slopes that explain the errors of the last `length` blocks, the strongest first.

    An input that merely moves with the culprit also gathers `evidence`, so the errors are
    regressed on the inputs one at a time, each adjusted for those already chosen.
    """
    evidence = evidence * np.append(True, moments.move_counts() > 0)
    earlier, since = slice(WINDOW - length), slice(WINDOW - length, None)
    gram, rows = moments.gram(since), int(moments.counts[:, since].sum())
    history, columns = moments.gram(earlier), list(range(len(evidence) + 1))
    contrast = np.eye(len(gram))
    contrast[RESIDUAL, RESIDUAL] = moments.mean_scale(1, since)
    grams = [contrast.T @ gram @ contrast]
    wide = moments.counts[:, earlier].sum() < 4 * len(evidence)
    if not wide:
        # The forecaster chases a large break, which blurs its errors. A fit frozen before the
        # onset does not, so its errors serve whenever they leave less unexplained.
        contrast[:, RESIDUAL] = contrast[:, TARGET]
        contrast[columns, RESIDUAL] = -_fit(history, columns, TARGET)
        grams.append(contrast.T @ gram @ contrast)
    selections = [(errors, _select(errors, rows, evidence)) for errors in grams]
    _, chosen = min(selections, key=lambda selection: _unexplained(*selection))
    # What the forecaster has already learnt is part of the change, but not of its errors.
    gram, others = selections[-1]
    slopes = _fit(gram, list(dict.fromkeys(chosen + others)), RESIDUAL)[: len(chosen)].tolist()
    if wide:
        columns = sorted({0, *chosen, len(evidence)})
    before = dict(zip(columns, _fit(history, columns, TARGET).tolist(), strict=True))
    return tuple(
        Change(variables[column - 1], slope, before[column])
        for column, slope in zip(chosen, slopes, strict=True)
        if column
    )


def explains_errors(moments: RollingMoments, length: int) -> bool:
    """Whether the level and an input or two make up most of the last `length` blocks' errors."""
    since = slice(WINDOW - length, None)
    gram, rows = moments.gram(since), int(moments.counts[:, since].sum())
    channels = len(gram) + PAST
    chosen = _select(gram, rows, np.ones(channels))
    left = _unexplained(gram, chosen) / gram[RESIDUAL, RESIDUAL]
    # A few rows fit something by chance.
    chance = math.exp(-_penalty(channels) * len(chosen) / max(rows - len(chosen), 1))
    return bool(rows > len(chosen) + 1 and left < min(chance, 0.5))


def _penalty(channels: int) -> float:
    """What the best of so many useless columns rarely adds to twice the log likelihood."""
    return 6 + 2 * math.log(channels)


def _select(gram: Floats, rows: int, evidence: Floats) -> list[int]:
    """Stepwise regression of the residual: forwards, and then dropping what became redundant.

    If that finds nothing, the column with the most evidence stands.
    """
    # With few rows for many inputs, one of them would fit by chance.
    allowed = (evidence >= min(0.5, evidence.max())) | (rows >= 3 * len(evidence))

    def bar(rss: float, size: int) -> float:
        # With many rows a trifle is significant, so it must also explain a fair share.
        return rss * max(_penalty(len(evidence)) / max(rows - size, 1), 0.02)

    chosen: list[int] = []
    rest = gram.copy()
    while len(chosen) < min(_MOST_NAMED, max(rows // 4, 1)):
        power = rest.diagonal()[:PAST]
        free = allowed & (power > 1e-5 * gram.diagonal()[:PAST])
        gains = np.where(free, rest[:PAST, RESIDUAL] ** 2 / power, 0)
        best = int(gains.argmax())
        left = rest[RESIDUAL, RESIDUAL] - gains[best]
        if not gains[best] > max(bar(left, len(chosen) + 1), 0):
            break
        chosen.append(best)
        rest -= np.outer(rest[best], rest[best]) / rest[best, best]
    while len(chosen) > 1:
        whole = _unexplained(gram, chosen)
        losses = {
            one: _unexplained(gram, [c for c in chosen if c != one]) - whole for one in chosen
        }
        chosen.sort(key=lambda column: -losses[column])
        if losses[chosen[-1]] > bar(whole, len(chosen)):
            break
        chosen.pop()
    return chosen or [int(evidence.argmax())]


def _fit(gram: Floats, columns: list[int], response: int) -> Floats:
    """Least squares, on a common scale so that the rank does not depend on units."""
    own = gram[np.ix_(columns, columns)]
    scale = np.sqrt(own.diagonal()) + (own.diagonal() == 0)
    fit = np.linalg.lstsq(own / np.outer(scale, scale), gram[columns, response] / scale, 1e-6)[0]
    return np.asarray(fit / scale)


def _unexplained(gram: Floats, columns: list[int]) -> float:
    fitted = gram[columns, RESIDUAL] @ _fit(gram, columns, RESIDUAL)
    return float(gram[RESIDUAL, RESIDUAL] - fitted)
