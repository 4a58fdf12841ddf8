"""Which rows and columns of a user's table `robustcast causes` works on."""

from dataclasses import dataclass
from difflib import get_close_matches

import polars as pl

from robustcast._utils.errors import InputError
from robustcast.estimators.inputs.causes import MOST_LEVELS, Cuts
from robustcast.tables.io.raw import fold, listed, quoted
from robustcast.tables.parse.cells import as_text

_MOST_NUMERIC_LABELS = 20


@dataclass(frozen=True)
class Roles:
    target: str
    env: tuple[str, ...]
    use: tuple[str, ...]
    ignore: tuple[str, ...]
    always: tuple[str, ...]
    categorical: tuple[str, ...]


@dataclass(frozen=True)
class Study:
    covariates: pl.DataFrame
    target: pl.Series
    environment: pl.DataFrame
    always: list[str]
    notes: list[str]


def prepare(frame: pl.DataFrame, roles: Roles) -> Study:
    """Take the complete rows, and the columns that could be causes. Say what was left out."""
    target = _find(frame, roles.target, "target")
    env, use, ignore, always, categorical = (
        list(dict.fromkeys(_find(frame, name, option) for name in getattr(roles, option)))
        for option in ("env", "use", "ignore", "always", "categorical")
    )
    if not env:
        raise InputError("--env names no column. Name the one that tells environments apart.")
    named = [target, *env, *dict.fromkeys([*use, *always]), *ignore]
    for name in named:
        if named.count(name) > 1:
            raise InputError(f"Column {quoted(name)} was given two roles. Give it one.")
    frame = frame.fill_nan(None)
    opens = frame[env].to_struct().rle_id().is_first_distinct()
    reasons = (
        {}
        if use
        else {c.name: _unfit(c, opens, frame.columns[0]) for c in frame if c.name not in named}
    )
    wanted = {*use, *always, *(name for name, reason in reasons.items() if reason is None)}
    if not wanted - set(always):
        raise InputError("No column is left to be a cause. Name the candidates with --use.")
    notes = [
        f"Left out {listed(quoted(name) for name in reasons if reasons[name] == reason)}: {reason}."
        for reason in dict.fromkeys(filter(None, reasons.values()))
    ]
    candidates = [name for name in frame.columns if name in wanted]
    needed = frame[[target, *env, *candidates]]
    complete = needed.drop_nulls()
    if complete.height < frame.height:
        gappy = sorted((c for c in needed if c.null_count()), key=lambda c: -c.null_count())
        where = listed(f"{quoted(c.name)} ({c.null_count():,})" for c in gappy)
        if complete.is_empty():
            raise InputError(f"Every row lacks a value: {where}. Leave columns out with --ignore.")
        notes.append(
            f"Left out {frame.height - complete.height:,} of {frame.height:,} rows, which lack a "
            f"value in {where}."
        )
    complete = complete.with_columns(
        as_text(complete[name]) for name in categorical if name in complete.columns
    )
    return Study(complete[candidates], complete[target], complete[env], always, notes)


def choose_cuts(environment: pl.DataFrame, given: str | None) -> Cuts | None:
    if given == "none":
        return None
    if given == "median":
        return "median"
    if given is not None:
        try:
            return [float(cut) for cut in given.split(",")]
        except ValueError:
            raise InputError(f"--cuts {given}: give numbers such as 1,2.5, or median.") from None
    column = environment.to_series()
    if environment.width > 1 or not column.dtype.is_numeric():
        return None
    are_labels = column.n_unique() <= _MOST_NUMERIC_LABELS and (column % 1 == 0).all()
    return None if are_labels else "median"


def _unfit(column: pl.Series, opens: pl.Series, first: str) -> str | None:
    """Why a column that nobody asked for is no candidate. `opens` marks changes of environment."""
    if not column.count():
        return "empty"
    if column.dtype.is_temporal() or column.dtype.is_nested() or column.dtype == pl.Binary:
        return "neither numbers nor labels"
    if column.dtype.is_numeric():
        counts_up = (column.cast(pl.Float64).diff() == 1).fill_null(False)
        is_index = (counts_up | opens).all() and counts_up.sum() > 0.9 * len(column)
        # A saved index that was filtered, shuffled or added to is still first, whole and distinct.
        if column.name == first and (column % 1 == 0).all() and column.is_unique().all():
            ordered = column.cast(pl.Float64).sort()
            is_index |= column.is_sorted() or ordered[-1] - ordered[0] < 3 * len(column)
            is_index |= counts_up.sum() > len(column) / 2
        return "row numbers (--use keeps them)" if is_index else None
    labels = column.drop_nulls().n_unique()
    return "too many labels" if labels > max(min(MOST_LEVELS, len(column) // 5), 2) else None


def _find(frame: pl.DataFrame, name: str, option: str) -> str:
    if name in frame.columns:
        return name
    alike = [column for column in frame.columns if fold(column) == fold(name)]
    if len(alike) == 1:
        return alike[0]
    close = alike or get_close_matches(name, frame.columns, n=1)
    raise InputError(
        f"The data has no column {quoted(name)} (--{option}). Its columns are "
        f"{listed(map(quoted, frame.columns), 25)}."
        + (f" Did you mean {quoted(close[0])}?" if close else "")
    )
