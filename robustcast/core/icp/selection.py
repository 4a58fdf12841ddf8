"""Whether to list every subset or to search."""

from robustcast._utils.errors import InputError
from robustcast.core.icp.invariance.base import InvarianceTest
from robustcast.core.icp.invariance.blocks import ScoreTest
from robustcast.core.icp.invariance.gaussian import ChowTest
from robustcast.core.icp.result import ICPResult
from robustcast.core.icp.search import Search, search_causes
from robustcast.core.icp.search.chow import ChowSearch, is_searchable
from robustcast.core.icp.search.scores import ScoreSearch
from robustcast.core.icp.settings import ICPSettings
from robustcast.core.icp.subsets import try_all_subsets
from robustcast.core.icp.terms import Terms


def most_listed(test: str) -> int:
    """The most variables whose subsets are all tested: seconds of work, on ordinary data."""
    return {"chow": 20, "residual": 20, "score": 16}.get(test, 14)


def select_causes(test: InvarianceTest, terms: Terms, settings: ICPSettings) -> ICPResult:
    listable = len(terms) <= most_listed(test.name)
    if (settings.search or not listable) and (search := _search(test, terms, settings.budget)):
        return search_causes(search, test.name, terms, settings.alpha, settings.cut_off)
    if not listable:
        raise InputError(
            f"{len(terms)} variables are too many for test {test.name!r} on these data. "
            f"Keep at most {most_listed(test.name)}."
        )
    return try_all_subsets(test, terms, settings.alpha, settings.cut_off)


def _search(test: InvarianceTest, terms: Terms, budget: int | None) -> Search | None:
    if isinstance(test, ChowTest) and is_searchable(terms, test.environments.counts):
        return ChowSearch(test, terms, budget)
    if isinstance(test, ScoreTest) and test.is_searchable:
        return ScoreSearch(test, terms, budget)
    return None
