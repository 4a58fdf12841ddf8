"""Parquet files as pieces that can each be read alone, on any machine that has the files."""

import os
import re
from collections.abc import Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from glob import glob
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from robustcast._utils.errors import InputError
from robustcast._utils.parquet import scanned

_FOLDER = re.compile(r"/([^/=]+)=([^/]*)(?=/)")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Piece:
    file: Path
    start: int
    length: int
    folders: dict[str, object]
    """The columns that folder names such as `site=3` give."""

    def read(self, names: Collection[Hashable]) -> pl.DataFrame:
        """These columns, or if one is absent, all columns with no rows."""
        with _scanned(self.file) as scan:
            own = scan.collect_schema()
            scan = scan.slice(self.start, self.length).with_columns(
                pl.lit(value).alias(name) for name, value in self.folders.items() if name not in own
            )
            if not {*own, *self.folders}.issuperset(names):
                return pl.DataFrame(schema=scan.collect_schema())
            used, zoned = (
                pl.selectors.by_name(*map(str, names)),
                pl.selectors.datetime(time_zone="*"),
            )
            return scan.select(used).with_columns(zoned.dt.convert_time_zone("UTC")).collect()


def find_files(source: str | os.PathLike[str]) -> list[Path]:
    """The Parquet files in a folder, or the files that a path or a pattern names."""
    path = Path(source).expanduser()
    if path.is_dir():
        found = [file for file in path.rglob("*") if _holds_rows(file, path)]
    else:
        found = [path] if path.exists() else [*map(Path, glob(str(path), recursive=True))]  # noqa: PTH207
    if not (files := sorted(file.resolve() for file in found if file.is_file())):
        raise InputError(f"No Parquet file was found at {source}. Check the path.")
    return files


def cut(files: Collection[Path], length: int, labels: Collection[Hashable]) -> Iterator[Piece]:
    """Each file in pieces of at most `length` rows. `labels` names the columns that label rows."""
    for file, folders in zip(files, _folder_columns(files, labels), strict=True):
        with _scanned(file) as scan:
            rows = scan.select(pl.len()).collect().item()
        yield from (Piece(file, start, length, folders) for start in range(0, rows, length))


def _holds_rows(file: Path, folder: Path) -> bool:
    # Writers keep their own bookkeeping under names that start with a dot or an underscore.
    if any(part[0] in "._" for part in file.relative_to(folder).parts) or not file.is_file():
        return False
    # Hive and Athena give their files no suffix. A damaged file must not be passed over either.
    with file.open("rb") as content:
        return file.suffix.lower() in (".parquet", ".pq") or content.read(4) == b"PAR1"


def _folder_columns(files: Iterable[Path], labels: Collection[Hashable]) -> list[dict[str, object]]:
    """Typed over all files together. File by file, polars would make `01` and `1` one label."""
    spelt = [
        {unquote(name): unquote(text) for name, text in _FOLDER.findall(file.as_posix())}
        for file in files
    ]
    meaning: dict[tuple[str, str], object] = {}
    for name in set().union(*spelt):
        texts = pl.Series(list({each.get(name, _NO_VALUE) for each in spelt} - {_NO_VALUE}))
        values = pl.read_csv(
            texts.to_frame("text").write_csv().encode(),
            try_parse_dates=True,
            infer_schema_length=None,
        ).to_series()
        if name in labels and (values.dtype.is_float() or values.n_unique() < len(texts)):
            values = texts
        meaning |= {(name, text): value for text, value in zip(texts, values, strict=True)}
    return [{name: meaning.get((name, text)) for name, text in each.items()} for each in spelt]


@contextmanager
def _scanned(file: Path) -> Iterator[pl.LazyFrame]:
    try:
        with scanned(file) as scan:
            yield scan
    except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"{file} cannot be read as Parquet ({error}). Check the file.") from None
