"""Series names from file names."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import PurePath

import polars as pl

from robustcast.tables.io.formats import TABLE_SUFFIXES
from robustcast.tables.parse.frequency import is_even
from robustcast.tables.table import TIME

_SUFFIXES = re.compile(f"({'|'.join(map(re.escape, [*TABLE_SUFFIXES, '.txt', '.dat']))})+$", re.I)
_DATE = re.compile(
    r"[-_ .]*(?<!\d)(19|20)\d\d"
    r"([-_.]?(0[1-9]|1[0-2])([-_.]?[0-3]\d([-_T]?\d{4,6})?)?|[-_ ]?[QW]\d\d?)?(?!\d)",
    re.IGNORECASE,
)


def names_from_files(paths: Sequence[str], *, asked: bool) -> list[str]:
    """Each file's name, or else its folder's, without dates.

    So north-2023.csv and north-2024.csv are one series. Where that makes all files alike and a
    name was `asked` for, the digits were no date and are kept.
    """
    stems = [_SUFFIXES.sub("", PurePath(path).name) for path in paths]
    folders = [_SUFFIXES.sub("", PurePath(path).parent.name).split("=")[-1] for path in paths]
    bare, bare_folders = ([undated(name) for name in names] for names in (stems, folders))
    choices = [bare, bare_folders, *([stems, folders] if asked else [])]
    if len(set(zip(bare_folders, bare, strict=True))) > len(set(bare)) > 1:
        choices.insert(0, [f"{a} / {b}" for a, b in zip(bare_folders, bare, strict=True)])
    names = next((names for names in choices if len(set(names)) > 1), bare)
    return [name or stem for name, stem in zip(names, stems, strict=True)] if asked else names


def are_one_series(frames: Sequence[pl.DataFrame]) -> bool:
    """Whether files follow each other in time, or take turns, as with one for each month's name."""
    spans = sorted((frame[TIME].min(), frame[TIME].max()) for frame in frames)
    if all(end < start for (_, end), (start, _) in pairwise(spans)):  # type: ignore[operator]
        return True
    times = pl.concat(frame[TIME].unique() for frame in frames).sort()
    # Two sensors that are read in turn, at 10:00 and at 10:30, are still two.
    has_clock = times.dt.time().n_unique() > 1 and len(frames) != 24
    return not has_clock and not times.is_duplicated().any() and is_even(times.diff())


def undated(name: str) -> str:
    """A name without its dates."""
    return _DATE.sub("", name).strip("-_ .")
