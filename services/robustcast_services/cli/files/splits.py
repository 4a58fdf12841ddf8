"""Checks on the names that `backtest --by` splits the scorecard by."""

from collections.abc import Sequence
from difflib import get_close_matches

from robustcast._utils.errors import InputError
from robustcast.tables.columns import Columns


def check_splits(splits: Sequence[str], columns: Columns, place: str, remedy: str = "") -> None:
    """Before the work, which may take long."""
    for name in splits:
        if name in (*_built_in_splits(columns), *columns.covariates):
            continue
        if name == "level":
            raise InputError(f"--by level needs a hierarchy or groups, and {place} was given none.")
        raise no_split(name, columns, columns.covariates, place, remedy)


def _built_in_splits(columns: Columns) -> list[str]:
    from robustcast.forecasting.evaluation.scorecard import BUILT_IN

    return [name for name in BUILT_IN if name != "level" or columns.levels]


def no_split(
    name: str, columns: Columns, present: Sequence[str], place: str, remedy: str = ""
) -> InputError:
    from robustcast.tables.io.raw import listed, quoted

    built_in, present = _built_in_splits(columns), [each for each in present if each]
    if close := get_close_matches(name, [*built_in, *present], n=1, cutoff=0.75):
        remedy = f" Did you mean {quoted(close[0])}?"
    own = f", or one of the columns {listed(map(quoted, present), 25)}" * bool(present)
    return InputError(
        f"--by cannot split by {quoted(name)}: {place} has no such column. "
        f"Use {', '.join(built_in)}{own}.{remedy}"
    )
