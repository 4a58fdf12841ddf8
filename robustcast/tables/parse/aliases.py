"""A rare "london" or "London." stands for the usual "London"."""

from collections.abc import Mapping

import polars as pl

from robustcast.tables.columns import Columns
from robustcast.tables.io.raw import listed, quoted
from robustcast.tables.table import SERIES, TARGET, TIME

LABEL, COUNT = "label", "count"
_TIMES_RARER = 4

Aliases = dict[str, str]
"""The usual spelling of each rare one."""


def count_labels(labels: pl.Series) -> pl.DataFrame:
    return labels.alias(LABEL).drop_nulls().value_counts(name=COUNT).cast({COUNT: pl.Int64})


def rare_spellings(counts: pl.DataFrame) -> Aliases:
    """From each LABEL with its COUNT."""
    alike = (
        counts.filter(folded(LABEL).is_duplicated()).sort(LABEL).with_columns(folded=folded(LABEL))
    )
    if alike.is_empty():
        return {}
    usual = pl.col(LABEL).get(pl.col(COUNT).arg_max()).over("folded").alias("usual")
    is_rare = pl.col(COUNT) * _TIMES_RARER <= pl.col(COUNT).max().over("folded")
    return dict(alike.with_columns(usual).filter(is_rare).select(LABEL, "usual").iter_rows())


def spelt_as_in(history: pl.Series, labels: pl.Series) -> Aliases:
    """For the labels that `history` lacks, the one of its own that each stands for."""
    known, given = history.drop_nulls().unique(), labels.drop_nulls().unique()
    new = given.filter(~given.is_in(known.implode())).sort().to_frame(LABEL)
    usual = known.to_frame("usual").filter(folded("usual").is_unique())
    pairs = new.join(usual, left_on=folded(LABEL), right_on=folded("usual"), maintain_order="left")
    return dict(pairs.iter_rows())


def without_rivals(aliases: Aliases, rows: pl.DataFrame, columns: Columns) -> Aliases:
    """Names that share a TIME are different series, unless one only repeats the other's target."""
    rows = rows.select(SERIES, TIME, TARGET)
    usual = rows.filter(pl.col(SERIES).is_in(list(aliases.values())))
    rare = rows.filter(pl.col(SERIES).is_in(list(aliases))).with_columns(
        pl.col(SERIES).replace(aliases), rare=SERIES
    )
    # Rows with no target count only for a name that has none at all.
    unborn = rare.filter(pl.col(TARGET).count().over("rare") == 0)
    clashes = rare.drop_nulls().join(usual.drop_nulls(), [SERIES, TIME], "semi")
    if columns.repeats == "refuse":
        clashes = clashes.join(usual, [SERIES, TIME, TARGET], "anti")
    clashes = clashes.vstack(unborn.join(usual, [SERIES, TIME], "semi"))
    rivals = set(clashes["rare"].unique())
    return {name: common for name, common in aliases.items() if name not in rivals}


def merge_spellings(rows: pl.DataFrame, columns: Columns, notes: list[str]) -> pl.DataFrame:
    """The rows with the usual spellings of their series' names and their labels."""
    found = {}
    for name in (*columns.covariates, *([SERIES] if columns.series else [])):
        if rows.schema.get(name) == pl.String:
            found[name] = rare_spellings(count_labels(rows[name]))
    if found.get(SERIES):
        found[SERIES] = without_rivals(found[SERIES], rows, columns)
    notes += alias_notes(found)
    return respelt(rows, found)


def respelt(rows: pl.DataFrame, found: Mapping[str, Aliases]) -> pl.DataFrame:
    return rows.with_columns(
        rows[name].replace(aliases)
        for name, aliases in found.items()
        if aliases and name in rows.columns
    )


def alias_notes(found: Mapping[str, Aliases]) -> list[str]:
    notes = []
    for name, aliases in found.items():
        if aliases:
            title = "the series names" if name == SERIES else f"column {quoted(name)}"
            changes = (f"{quoted(rare)} as {quoted(usual)}" for rare, usual in aliases.items())
            notes.append(f"In {title}, read {listed(changes, 3)}.")
    return notes


def folded(name: str) -> pl.Expr:
    """What all spellings of a label have in common."""
    return pl.col(name).str.normalize("NFKC").str.to_uppercase().str.strip_chars_end(".")
