"""Which of several tables is meant: among sheets, an archive's files, or the parts of a text."""

import re
from collections.abc import Iterable, Sequence

from robustcast.tables.io.raw import Raw, Wanted, fold


def is_number(cell: str) -> bool:
    """Whether text begins as a number or a date does."""
    return bool(re.match(r"\W{0,2}\d", cell.strip()))


def fitness(
    header: Sequence[str], rows: Iterable[Sequence[object]], wanted: Wanted
) -> tuple[int, int]:
    """The wanted names in a header, and the numbers in the first rows. Metadata has few of either.

    One name alone counts for nothing, since a list of series or variables may have it too.
    """
    hits = len({fold(name) for name in wanted.names} & {fold(name) for name in header})
    return hits * (hits > 1), sum(is_number(str(cell)) for row in rows for cell in row)


def are_alike(header: Sequence[str], other: Sequence[str]) -> bool:
    """Whether `other` has most of this header's names."""
    names = {fold(name) for name in header}
    return 2 * len(names & {fold(name) for name in other}) > len(names)


def data_among(raws: Sequence[Raw], wanted: Wanted) -> list[Raw]:
    """The fittest of an archive's tables, and those with much the same columns."""
    scores = [fitness(raw.header, raw.frame[raw.names].head(200).rows(), wanted) for raw in raws]
    best = max(scores)
    header = raws[scores.index(best)].header
    return [
        raw
        for raw, (hits, _) in zip(raws, scores, strict=True)
        if hits == best[0] > 0 or are_alike(header, raw.header)
    ]
