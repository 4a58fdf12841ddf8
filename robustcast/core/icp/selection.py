"""Whether to list every subset or to search."""

from robustcast._utils.errors import InputError
from robustcast.core.icp.invariance.base import InvarianceTest
from robustcast.core.icp.invariance.gaussian import ChowTest
from robustcast.core.icp.result import ICPResult
from robustcast.core.icp.search import is_searchable, search_causes
from robustcast.core.icp.settings import ICPSettings
from robustcast.core.icp.subsets import try_all_subsets
from robustcast.core.icp.terms import Terms


def most_listed(test: str) -> int:
    """The most variables whose subsets are all tested: seconds of work, on ordinary data."""
    return 20 if test in ("chow", "residual") else 14


def select_causes(test: InvarianceTest, terms: Terms, settings: ICPSettings) -> ICPResult:
    listable = len(terms) <= most_listed(test.name)
    wanted = settings.search or not listable
    if wanted and isinstance(test, ChowTest) and is_searchable(terms, test.environments.counts):
        return search_causes(test, terms, settings.alpha, settings.cut_off, settings.budget)
    if not listable:
        raise InputError(
            f"{len(terms)} variables are too many for test {test.name!r} on these data. "
            f"Keep at most {most_listed(test.name)}."
        )
    return try_all_subsets(test, terms, settings.alpha, settings.cut_off)
