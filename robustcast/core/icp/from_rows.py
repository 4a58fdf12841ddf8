"""ICP on rows: choose the test, screen if there is no other way, and run it."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from robustcast._utils.arrays import Integers
from robustcast._utils.errors import InputError
from robustcast.core.icp.invariance import logistic, ranks
from robustcast.core.icp.invariance.base import InvarianceTest
from robustcast.core.icp.invariance.blocks import BlockTest, ScoreTest
from robustcast.core.icp.invariance.gaussian import ChowTest, ResidualTest
from robustcast.core.icp.invariance.noise import Noise
from robustcast.core.icp.invariance.scores import fits_in_memory
from robustcast.core.icp.result import ICPResult
from robustcast.core.icp.rows import Rows
from robustcast.core.icp.screening import screen_terms
from robustcast.core.icp.search.chow import is_searchable
from robustcast.core.icp.selection import most_listed, select_causes
from robustcast.core.icp.settings import BINARY_TESTS, ICPSettings
from robustcast.core.icp.terms import Terms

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
    problem = _Problem(rows, terms, settings, binary)
    if not settings.screen and (name := problem.choose()):
        return problem.run(name)

    method = settings.screen or ("holp" if len(terms.order) > len(target) else "lasso")
    kept = screen_terms(problem.rows.values, terms, method, settings.keep)
    problem = _Problem(rows, kept, settings, binary)
    if (name := problem.choose()) is None:
        raise InputError(f"{len(kept)} variables are too many to test on these data. Lower `keep`.")
    found = problem.run(name)
    note = (
        f"Screening by {method} kept {len(kept)} of {len(terms)} variables. The error guarantee "
        "is conditional: it holds only if they include every cause."
    )
    # A variable that was screened out is in no set.
    ends = (0.0, 0.0) if found.causes else (-math.inf, math.inf)
    others = dict.fromkeys((terms.labels[column] for column in sorted(terms.order[:-1])), ends)
    return replace(
        found,
        p_values=None
        if found.p_values is None
        else dict.fromkeys(terms.names, 1.0) | found.p_values,
        intervals=None if found.intervals is None else others | found.intervals,
        screened=list(kept.names),
        notes=(note, *found.notes),
    )


class _Problem:
    """Rows with the columns of `terms.order`, and what choosing a test finds out about them."""

    def __init__(self, rows: Rows, terms: Terms, settings: ICPSettings, binary: bool) -> None:
        self.rows, self.terms = rows.select(terms.order), terms
        self.settings, self.binary = settings, binary

    def choose(self) -> str | None:
        """The test to run, or None if none can cope with so many variables."""
        settings, count = self.settings, len(self.terms)
        name = settings.test
        if name == "auto" and settings.search:
            name = "chow" if self.binary or self._suits_chow() else "score"
        if name == "auto" and count <= most_listed("block"):
            if not self.binary:
                return "block"
            plain = not settings.block_length and self.noise.looks_independent()
            return "likelihood-ratio" if plain else "logistic-block"
        if name != "auto" and count <= most_listed(name):
            return name
        if name not in ("auto", "chow", "score") or (name == "auto" and self.binary):
            return None
        if not is_searchable(self.terms, self.rows.counts):
            return None
        if name == "chow" or (name == "auto" and self._suits_chow()):
            return "chow"
        shape = len(self.blocks[0]), len(self.rows.counts), len(self.terms.order)
        return "score" if fits_in_memory(*shape) and self.score_test.is_searchable else None

    def run(self, name: str) -> ICPResult:
        if name in _UNBLOCKED:
            return select_causes(_UNBLOCKED[name](self.rows), self.terms, self.settings)
        (sizes, codes), length, memory = self.blocks, self.block_length, self.noise.memory
        inflation = self.noise.inflation(length)
        test: InvarianceTest
        if name == "score":
            test = self.score_test
        elif name == "block":
            test = BlockTest(self.rows.summarise(sizes), codes, inflation, self.settings.alpha)
        else:
            test = logistic.LogisticBlockTest(self.rows, sizes, codes, inflation)
        note = (
            f"The noise stays correlated for about {memory:.0f} rows, which is long for blocks "
            f"of {length}: the true causes may be rejected more often than alpha."
        )
        notes = (note,) if 2 * (memory - 2) > length else ()
        found = select_causes(test, self.terms, self.settings)
        return replace(found, block_length=length, notes=notes)

    @cached_property
    def noise(self) -> Noise:
        return Noise.of(self.rows)

    @cached_property
    def block_length(self) -> int:
        return self.settings.block_length or self.noise.block_length()

    @cached_property
    def blocks(self) -> tuple[Integers, Integers]:
        return self.rows.blocks(self.block_length)

    @cached_property
    def score_test(self) -> ScoreTest:
        sizes, codes = self.blocks
        return ScoreTest(self.rows.summarise(sizes), codes, self.noise.inflation(self.block_length))

    def _suits_chow(self) -> bool:
        if self.settings.block_length:
            return False
        return self.noise.looks_independent(_HARMLESS_TO_CHOW) and self.noise.looks_gaussian()
