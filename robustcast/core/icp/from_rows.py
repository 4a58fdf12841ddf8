"""ICP on rows: choose the test, screen if there is no other way, and run it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from robustcast._utils.errors import InputError
from robustcast.core.icp.invariance import logistic, ranks
from robustcast.core.icp.invariance.base import InvarianceTest
from robustcast.core.icp.invariance.blocks import BlockTest
from robustcast.core.icp.invariance.gaussian import ChowTest, ResidualTest
from robustcast.core.icp.invariance.noise import Noise
from robustcast.core.icp.result import ICPResult
from robustcast.core.icp.rows import Rows
from robustcast.core.icp.screening import screen_terms
from robustcast.core.icp.search import is_searchable
from robustcast.core.icp.selection import most_listed, select_causes
from robustcast.core.icp.settings import BINARY_TESTS, ICPSettings
from robustcast.core.icp.terms import Terms
from robustcast.core.moments import GroupedMoments

# Chow's test feels a lag-one correlation only through its square.
_HARMLESS_TO_CHOW = 0.25
_UNBLOCKED: dict[str, Callable[[Rows], InvarianceTest]] = {
    "chow": lambda rows: ChowTest(rows.moments),
    "residual": lambda rows: ResidualTest(rows.moments),
    "ks": ranks.KolmogorovSmirnovTest,
    "ranks": ranks.RankTest,
    "likelihood-ratio": logistic.LikelihoodRatioTest,
    "sukhatme-fisher": logistic.SukhatmeFisherTest,
    "sukhatme-fisher-raw": logistic.RawSukhatmeFisherTest,
}


def icp_from_rows(rows: Rows, terms: Terms, settings: ICPSettings) -> ICPResult:
    target = rows.values[:, -1]
    binary = bool(((target == 0) | (target == 1)).all())
    if settings.test in BINARY_TESTS and not binary:
        raise InputError(f"Test {settings.test!r} needs a target with exactly two values.")
    used = rows.select(terms.order)
    name = None if settings.screen else _choose(used, terms, settings, binary)
    if name is not None:
        return _run(name, used, terms, settings)

    method = settings.screen or ("holp" if len(terms.order) > len(target) else "lasso")
    kept = screen_terms(used.values, terms, method, settings.keep)
    used = rows.select(kept.order)
    name = _choose(used, kept, settings, binary)
    if name is None:
        raise InputError(f"{len(kept)} variables are too many to test on these data. Lower `keep`.")
    found = _run(name, used, kept, settings)
    note = (
        f"Screening by {method} kept {len(kept)} of {len(terms)} variables. The error guarantee "
        "is conditional: it holds only if they include every cause."
    )
    # A variable that was screened out is in no set.
    zeros = dict.fromkeys((terms.labels[column] for column in sorted(terms.order[:-1])), (0.0, 0.0))
    return replace(
        found,
        p_values=None
        if found.p_values is None
        else dict.fromkeys(terms.names, 1.0) | found.p_values,
        intervals=None if found.intervals is None else zeros | found.intervals,
        screened=list(kept.names),
        notes=(note, *found.notes),
    )


def _choose(rows: Rows, terms: Terms, settings: ICPSettings, binary: bool) -> str | None:
    """The test to run, or None if none can cope with so many variables."""
    name = "chow" if settings.search else settings.test
    if name == "auto" and len(terms) <= most_listed("block"):
        if not binary:
            return "block"
        plain = not settings.block_length and Noise.of(rows).looks_independent()
        return "likelihood-ratio" if plain else "logistic-block"
    if name not in ("auto", "chow"):
        return name if len(terms) <= most_listed(name) else None
    if len(terms) > most_listed("chow") and not is_searchable(terms, rows.counts):
        return None
    if name == "auto":
        if binary or settings.block_length or not is_searchable(terms, rows.counts):
            return None
        noise = Noise.of(rows)
        if not (noise.looks_independent(_HARMLESS_TO_CHOW) and noise.looks_gaussian()):
            return None
    return "chow"


def _run(name: str, rows: Rows, terms: Terms, settings: ICPSettings) -> ICPResult:
    if name in _UNBLOCKED:
        return select_causes(_UNBLOCKED[name](rows), terms, settings)
    noise = Noise.of(rows)
    length = settings.block_length or noise.block_length()
    sizes, codes = rows.blocks(length)
    test: InvarianceTest
    if name == "block":
        blocks = GroupedMoments.from_rows(rows.values, np.repeat(np.arange(len(sizes)), sizes))
        test = BlockTest(blocks, codes, noise.inflation(length))
    else:
        test = logistic.LogisticBlockTest(rows, sizes, codes, noise.inflation(length))
    note = (
        f"The noise stays correlated for about {noise.memory:.0f} rows, which is long for blocks "
        f"of {length}: the true causes may be rejected more often than alpha."
    )
    notes = (note,) if 2 * (noise.memory - 2) > length else ()
    return replace(select_causes(test, terms, settings), block_length=length, notes=notes)
