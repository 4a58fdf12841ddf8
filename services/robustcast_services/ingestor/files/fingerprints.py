"""How an export differs from the last one: not at all, by appended lines, or by being cut off."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import xxhash

HEAD_BYTES = 1 << 16
_BLOCK_BYTES = 1 << 18
_ENDING_BYTES = 100
_SETTLED_NANOSECONDS = 2 * 10**9
_WRITING_SECONDS = 600
"""How long an export may stall before it is taken to be finished."""
_FIRST_LINES, _LAST_LINES = 10, 200
_SHRUNK, _FEW_LINES = 0.9, 6


class Fingerprint(NamedTuple):
    stamp: str | None
    """What the file system says. None: so recent that another write might not alter it."""
    size: int
    digest: str
    ends_line: bool
    ending: str
    """The end of the last line, in hexadecimal. A file that is not text has none."""
    beginning: str = ""
    """A digest of the first lines, if there are that many."""


@dataclass(frozen=True)
class File:
    path: Path
    now: Fingerprint
    last: Fingerprint | None
    written: float
    """When it was last written, in seconds since 1970."""
    appended: bool = False
    """Only whole lines were added."""
    cut_off: bool = False
    """It stops in mid-line, perhaps in the middle of a number."""
    unfinished: bool = False
    """A line is being appended to it."""
    half_written: bool = False
    """It has just been written, begins as before, and stops well before its old last line."""
    growing: bool = False
    """Lines may be added while it is read, so it is read only as far as `now`."""

    @property
    def stops_short(self) -> bool:
        return self.cut_off or self.unfinished

    @property
    def name(self) -> str:
        return str(self.path)

    @property
    def changed(self) -> bool:
        return self.last is None or self.last.digest != self.now.digest

    @property
    def is_fresh(self) -> bool:
        """Whether its writer may only have stalled."""
        return abs(time.time() - self.written) < _WRITING_SECONDS

    @property
    def remembered(self) -> Fingerprint | None:
        """The next export is held against the last whole one, as it may be cut off too."""
        if self.cut_off:
            return self.last and self.last._replace(stamp=None, digest="")
        return self.last._replace(stamp=None) if self.unfinished and self.last else self.now


def inspect(path: Path, last: Fingerprint | None) -> File:
    status = path.stat()
    stamp = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    if last and last.stamp == stamp:
        return File(path, last, last, status.st_mtime)
    age = time.time_ns() - status.st_mtime_ns
    settled = age > _SETTLED_NANOSECONDS
    digest = xxhash.xxh3_128()
    # All of it is hashed: a correction far back may come together with new lines.
    with path.open("rb", buffering=0) as stream:
        old_size = last.size if last and last.size < status.st_size else 0
        _hash(stream, old_size, digest)
        appended = bool(last and last.ends_line and last.digest == digest.hexdigest())
        _hash(stream, status.st_size - old_size, digest)
        now = fingerprint(stream, status.st_size, digest.hexdigest(), stamp if settled else None)
        if last is None:
            return File(path, now, None, status.st_mtime, cut_off=_stops_in_a_row(stream, now))
        cut_off = is_cut_off(stream, now, last)
        unfinished = appended and not now.ends_line and abs(age) < _SETTLED_NANOSECONDS
        half_written = (
            not cut_off
            and abs(age) < _WRITING_SECONDS * 10**9
            and now.size < min(_SHRUNK * last.size, last.size - _FEW_LINES * len(last.ending) // 2)
            and "" != now.beginning == last.beginning
            and _lacks(stream, bytes.fromhex(last.ending))
        )
        return File(
            path, now, last, status.st_mtime, appended, cut_off, unfinished, half_written, appended
        )


def fingerprint(stream: BinaryIO, size: int, digest: str, stamp: str | None = None) -> Fingerprint:
    stream.seek(max(0, size - _ENDING_BYTES))
    tail = stream.read(min(size, _ENDING_BYTES))
    ending = b"" if b"\0" in tail else tail.rstrip().rpartition(b"\n")[2]
    stream.seek(0)
    head = stream.read(min(size, HEAD_BYTES))
    *lines, _ = head.split(b"\n", _FIRST_LINES)
    has_enough = len(lines) == _FIRST_LINES and has_lines(head)
    beginning = xxhash.xxh3_64_hexdigest(b"\n".join(lines)) if has_enough else ""
    return Fingerprint(stamp, size, digest, tail.endswith(b"\n"), ending.hex(), beginning)


def is_cut_off(stream: BinaryIO, now: Fingerprint, last: Fingerprint) -> bool:
    """Shorter than before, with no line break at its end, and without its old last line."""
    ending = bytes.fromhex(last.ending)
    # Where the last line never had a line break, a shorter one is a correction.
    slack = 0 if last.ends_line else len(ending)
    if now.ends_line or not 0 < now.size < last.size - slack:
        return False
    stream.seek(0)
    return has_lines(stream.read(HEAD_BYTES)) and _lacks(stream, ending)


def _stops_in_a_row(stream: BinaryIO, now: Fingerprint) -> bool:
    """With no line break after a last row that has fewer fields or digits than any before it."""
    if now.ends_line or not now.beginning:
        return False
    stream.seek(max(0, now.size - HEAD_BYTES))
    *rows, last = (line.rstrip() for line in stream.readlines()[-_LAST_LINES:])
    rows = rows[1:]
    if last[:1] not in {row[:1] for row in rows}:
        return False  # A note at the foot.
    has_fewer_digits = 0 < _last_digits(last) < min(map(_last_digits, rows))
    return has_fewer_digits or _separators(last) < min(map(_separators, rows))


def _last_digits(row: bytes) -> int:
    return len(row) - len(row.rstrip(b"0123456789."))


def _separators(row: bytes) -> int:
    return sum(map(row.count, b",;|\t"))


def _lacks(stream: BinaryIO, ending: bytes) -> bool:
    stream.seek(0)
    before = b""
    while block := stream.read(_BLOCK_BYTES):
        if ending in before + block:
            return False
        before = block[-_ENDING_BYTES:]
    return True


def has_lines(head: bytes) -> bool:
    packed = head.startswith((b"PAR1", b"PK", b"\x1f\x8b", b"["))
    return b"\n" in head and not packed and b"\0" not in head


def _hash(stream: BinaryIO, size: int, digest: xxhash.xxh3_128) -> None:
    while size and (block := stream.read(min(size, _BLOCK_BYTES))):
        digest.update(block)
        size -= len(block)
