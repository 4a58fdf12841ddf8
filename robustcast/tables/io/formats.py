"""Bytes to raw tables. The format is told from the content, whatever the file is called."""

import codecs
import gzip
import io
import json
import math
import re
import zipfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import IO, Any

import polars as pl

from robustcast._utils.errors import InputError
from robustcast._utils.partitions import is_dask_frame
from robustcast.tables import limits
from robustcast.tables.io.choosing import are_alike, data_among
from robustcast.tables.io.delimited import HEAD_BYTES, read_delimited
from robustcast.tables.io.parquet import scan_parquet
from robustcast.tables.io.raw import LINE, EmptyTableError, Raw, Wanted, listed
from robustcast.tables.io.workbooks import check_sheet_sizes, read_workbook

TABLE_SUFFIXES = (
    *(".csv", ".tsv", ".tab", ".parquet", ".pq", ".jsonl", ".ndjson", ".json"),
    *(".xlsx", ".xlsm", ".xls", ".ods", ".gz", ".zip"),
)
_UNICODE = ["utf_8", "utf_16", "utf_32"]
_WESTERN = ["cp1252", "latin_1"]
_DEEPEST_ARCHIVE = 2
_DAMAGE = (
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    zlib.error,
    EOFError,
    ValueError,
    NotImplementedError,
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
)


@dataclass(frozen=True)
class Upload:
    """A file's content, with the name by which messages and series should call it."""

    name: str
    data: bytes


def read_raw(source: Path | Upload, wanted: Wanted) -> list[Raw]:
    """The tables in a file: one, unless it is an archive."""
    if isinstance(source, Upload):
        size = len(source.data)
        return _read(source.name, source.data, wanted, _allowance(size))
    try:
        # A pipe cannot be read twice, so it is not sniffed first.
        content = source if source.is_file() else _drain(source)
        if not isinstance(content, Path):
            return _read(str(source), content, wanted, _allowance(len(content)))
        status = source.stat()
        raws = _read(str(source), content, wanted, _allowance(status.st_size))
        return [replace(raw, written=status.st_mtime) for raw in raws]
    except OSError as error:
        reason = error.strerror or error
        raise InputError(f"{source} cannot be read: {reason}. Check the path.") from None


def table_files(names: list[str]) -> list[str]:
    """Those of a folder's or an archive's files that hold tables."""
    visible = [
        name
        for name in sorted(names)
        if not any(part.startswith((".", "__MACOSX", "~$")) for part in PurePosixPath(name).parts)
    ]
    tables = [name for name in visible if name.lower().endswith(TABLE_SUFFIXES)]
    return tables or [name for name in visible if name.lower().endswith((".txt", ".dat"))]


def from_frame(name: str, frame: Any, wanted: Wanted) -> Raw:
    """A polars, pandas or Dask frame as a raw table."""
    if is_dask_frame(frame):
        if frame.index.name is not None and frame.index.name not in frame.columns:
            frame = frame.reset_index()
        used = wanted.pick(name, [str(column) for column in frame.columns])
        frame = frame[[frame.columns[position] for position in used]].compute()
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return _from_lazy(name, frame.lazy(), wanted)
    if not hasattr(frame, "iloc") or not hasattr(frame, "columns"):
        raise InputError(f"{name} is a {type(frame).__name__}. Pass a polars or pandas DataFrame.")
    if type(frame.index).__name__ in ("DatetimeIndex", "PeriodIndex") or any(frame.index.names):
        frame = frame.reset_index(drop=set(frame.index.names) <= set(frame.columns))
    header = [str(column) for column in frame.columns]
    picked = wanted.pick(name, header)
    cells = [_from_pandas(frame.iloc[:, position]).alias(picked[position]) for position in picked]
    return Raw(name, pl.DataFrame(cells).with_row_index(LINE, 1), header)


def _from_pandas(column: Any) -> pl.Series:
    """Go through numpy, so that pyarrow need not be installed."""
    if str(column.dtype).startswith("period"):
        column = column.dt.to_timestamp()
    if column.dtype.kind == "M" and not str(column.dtype).startswith(("date32", "date64")):
        zone = column.dt.tz
        naive = column if zone is None else column.dt.tz_convert(None)
        times = pl.Series(naive.to_numpy(dtype="datetime64[us]"))
        if zone is None:
            return times
        if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
            return times.dt.replace_time_zone("UTC").dt.convert_time_zone(name)
    elif column.dtype.kind in "iub" and not column.hasnans:
        return pl.Series(column.to_numpy())
    elif column.dtype.kind in "iubf":
        return pl.Series(column.to_numpy(dtype=float, na_value=float("nan"))).fill_nan(None)
    text = column.astype("string").to_numpy(dtype=object, na_value=None)
    return pl.Series(text.tolist(), dtype=pl.String)


def _allowance(packed: int) -> int:
    return min(limits.MAX_BYTES, max(limits.SMALL_BYTES, limits.MAX_EXPANSION * packed))


def _drain(pipe: Path) -> bytes:
    content = bytearray()
    with pipe.open("rb") as stream:
        while len(content) <= limits.MAX_BYTES and (piece := stream.read(2**20)):
            content += piece
    return bytes(content)


def _open(content: Path | bytes) -> IO[bytes]:
    return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)


def _read(
    name: str, content: Path | bytes, wanted: Wanted, allowance: int, depth: int = 0
) -> list[Raw]:
    if depth > _DEEPEST_ARCHIVE:
        raise InputError(f"{name} is an archive within archives. Unpack it first.")
    try:
        with _open(content) as stream:
            magic, size = stream.read(4), stream.seek(0, io.SEEK_END)
            stream.seek(0)
            if magic == b"PAR1":
                with scan_parquet(content) as scan:
                    return [_from_lazy(name, scan, wanted)]
            limits.check_limit(name, size, limits.MAX_BYTES, "bytes", "Save it as Parquet.")
            if magic.startswith(b"\x1f\x8b"):
                return _read(name, _gunzip(name, stream, allowance), wanted, allowance, depth + 1)
            if magic in (b"PK\x03\x04", b"PK\x05\x06"):
                return _read_zip(name, stream, wanted, allowance, depth)
            if magic == b"\xd0\xcf\x11\xe0":
                return [read_workbook(name, stream.read(), wanted)]
            text, encoding = as_utf8(name, stream.read(), wanted)
        raw = _read_text(name, text, wanted)
        if encoding in _WESTERN and not wanted.encoding:
            raw.notes.append(f"Read {name} as Western European text; see --encoding if it is not.")
        return [raw]
    except InputError:
        raise
    except _DAMAGE as error:
        reason = str(error).partition("\n")[0][:120]
        raise InputError(f"{name} is damaged or cut off ({reason}). Export it again.") from None


def _too_large(name: str, allowance: int) -> InputError:
    return InputError(
        f"{name} unpacks to more than {allowance // 2**20:,} MiB, the limit for an archive of "
        "its size. Unpack it yourself, or save it as Parquet."
    )


def _gunzip(name: str, stream: IO[bytes], allowance: int) -> bytes:
    with gzip.GzipFile(fileobj=stream) as unpacked:
        # Seeking measures the content without holding it.
        if unpacked.seek(allowance + 1) > allowance:
            raise _too_large(name, allowance)
        unpacked.seek(0)
        return unpacked.read()


def _read_zip(
    name: str, stream: IO[bytes], wanted: Wanted, allowance: int, depth: int
) -> list[Raw]:
    with zipfile.ZipFile(stream) as archive:
        names = archive.namelist()
        limits.check_limit(name, len(names), limits.MAX_FILES, "files", "Join them into fewer.")
        if sum(member.file_size for member in archive.infolist()) > allowance:
            raise _too_large(name, allowance)
        try:
            if "[Content_Types].xml" in names or "content.xml" in names:
                check_sheet_sizes(name, archive)
                stream.seek(0)
                return [read_workbook(name, stream.read(), wanted)]
            members = table_files(names)
            if not members:
                raise InputError(f"{name} holds no CSV, Parquet, JSON Lines or xlsx file. Add one.")
            return _read_members(name, archive, members, wanted, allowance, depth)
        except RuntimeError:
            raise InputError(
                f"{name} has a password or an unusual compression. Unpack it first."
            ) from None


def _read_members(
    name: str,
    archive: zipfile.ZipFile,
    members: list[str],
    wanted: Wanted,
    allowance: int,
    depth: int,
) -> list[Raw]:
    """An archive's tables of data, without the files that describe them."""
    raws: list[Raw] = []
    faults: dict[str, InputError] = {}
    for member in members:
        try:
            content = archive.read(member)
            raws += _read(f"{name}/{member}", content, wanted, allowance // len(members), depth + 1)
        except InputError as error:
            faults[member] = error
    data = data_among(raws, wanted) if raws else []
    for member, fault in faults.items():
        # Text that is no table may be a description, unless it has a line like the data's header.
        head = archive.read(member)[:HEAD_BYTES].decode(errors="ignore")
        lines = (re.split(r'"?[,;|\t]"?|"|\r', line) for line in head.split("\n"))
        if not data or "\0" in head or any(are_alike(data[0].header, line) for line in lines):
            raise fault
    read = {raw.name for raw in data}
    if others := [*faults, *(raw.name[len(name) + 1 :] for raw in raws if raw.name not in read)]:
        data[0].notes.append(f"{name}: left out {listed(others)}, with other columns.")
    return data


def as_utf8(name: str, data: bytes, wanted: Wanted) -> tuple[bytes, str]:
    """The text, and the encoding that it was in."""
    from charset_normalizer import from_bytes

    legacy = [codecs.lookup(wanted.encoding).name] if wanted.encoding else _WESTERN
    # A table is not prose: judged by its looks, São Paulo is Polish and accented UTF-8 Japanese.
    text = from_bytes(
        data, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=_UNICODE + legacy
    ).best()
    if text is None:
        raise InputError(f"{name} is not text in UTF-8 or {legacy[0]}. Check --encoding.")
    return str(text).encode(), text.encoding


def _read_text(name: str, text: bytes, wanted: Wanted) -> Raw:
    if not re.search(rb"\S", text):
        raise EmptyTableError(f"{name} is empty. Export it again, with a header and rows.")
    if re.match(rb"\s*<(!doctype|html|\?xml)", text, re.IGNORECASE):
        raise InputError(f"{name} is a web page or XML, not a table. Download it as CSV.")
    if re.search(rb"\r[^\n]", text[:HEAD_BYTES]):
        text = re.sub(rb"\r+\n|\r", b"\n", text)
    opening = re.match(rb"\s*(\{|\[\s*[{\]])", text)
    if opening is None:
        return read_delimited(name, text, wanted)
    if b"NaN" in text or b"Infinity" in text:
        # These are not JSON, but Python writes them.
        text = re.sub(rb'(?<=":)\s*(NaN|-?Infinity)(?=\s*[,}])', b"null", text)
    try:
        if opening[1] == b"{":
            records = pl.scan_ndjson(text, infer_schema_length=None)
        else:
            records = pl.read_json(text, infer_schema_length=None).lazy()
        return _from_lazy(name, records, wanted)
    except pl.exceptions.PolarsError:
        for number, line in enumerate(io.BytesIO(text) if opening[1] == b"{" else [], 1):
            try:
                json.loads(line.strip() or b"{}")
            except (ValueError, RecursionError):
                raise InputError(
                    f"{name}, line {number}: this is not JSON. Write one whole record on each line."
                ) from None
        raise


def _from_lazy(name: str, frame: pl.LazyFrame, wanted: Wanted) -> Raw:
    header = frame.collect_schema().names()
    picked = wanted.pick(name, header)
    limits.check_shape(name, frame.select(pl.len()).collect().item(), len(picked))
    kept = frame.select(pl.nth(position).alias(column) for position, column in picked.items())
    return Raw(name, kept.collect().with_row_index(LINE, 1), header)
