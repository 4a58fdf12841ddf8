"""State as bytes, without pickles.

The format is a zip archive whose comment is the format's number. `state.json` holds the structure,
and refers to one `.npy` member per array. Types come from the dataclasses' annotations, so opening
a stored model cannot run code. A field that the data lacks takes its default.

Learnt state is derived from the observations. State of another format is therefore never converted:
its reader learns it again. A record that cannot be learnt again lists the fields that it has lost
as `RETIRED`, and opens from any earlier format.
"""

import io
import json
from dataclasses import fields, is_dataclass
from datetime import date, datetime
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

import numpy as np

from robustcast._utils.errors import InputError, RobustcastError

FORMAT = 3
"""Raise it with each release in which a stored field is renamed, removed or given a new meaning."""

State = TypeVar("State")
_ARRAY, _CLASS = "@array", "@class"
_LARGEST_DEFLATED = 2**20


class OutdatedStateError(RobustcastError):
    """The state was stored in another format, and has to be learnt again."""


class Tagged:
    """A base class whose subclasses are stored with their name, and found again by it."""


def pack(state: object) -> bytes:
    """Serialise nested dataclasses, tuples, lists, dicts, arrays and scalars."""
    buffer = io.BytesIO()
    # ZipInfo's fixed date keeps equal states equal as bytes.
    with ZipFile(buffer, "w") as archive:

        def encode(value: Any) -> Any:
            if isinstance(value, np.ndarray):
                entry = ZipInfo(f"{len(archive.filelist)}.npy")
                # Large arrays of dense floats take long to deflate, and hardly shrink.
                small = value.nbytes <= _LARGEST_DEFLATED
                shrinks = small or np.count_nonzero(value) < value.size / 2
                entry.compress_type = ZIP_DEFLATED if shrinks else ZIP_STORED
                with archive.open(entry, "w", force_zip64=not small) as member:
                    np.save(member, value, allow_pickle=False)
                return {_ARRAY: entry.filename}
            if isinstance(value, np.generic):
                return value.item()
            if isinstance(value, Enum):
                return value.value
            if isinstance(value, date):
                return value.isoformat()
            if is_dataclass(value):
                tag: dict[str, Any] = (
                    {_CLASS: type(value).__qualname__} if isinstance(value, Tagged) else {}
                )
                names = (field.name for field in fields(value) if field.init)
                return tag | {name: encode(getattr(value, name)) for name in names}
            if isinstance(value, dict):
                return [[encode(key), encode(item)] for key, item in value.items()]
            if isinstance(value, list | tuple):
                return [encode(item) for item in value]
            return value

        archive.writestr(ZipInfo("state.json"), json.dumps(encode(state)), ZIP_DEFLATED)
        archive.comment = str(FORMAT).encode()
    return buffer.getvalue()


def unpack(kind: type[State], data: bytes) -> State:
    """Rebuild what `pack` wrote. Raises `OutdatedStateError` for state of another format."""
    with ZipFile(io.BytesIO(data)) as archive:
        # The first release wrote no number.
        stored = int(archive.comment or 1)
        if stored > FORMAT or (stored < FORMAT and not hasattr(kind, "RETIRED")):
            raise OutdatedStateError(f"The state has format {stored}, and this release {FORMAT}.")
        return cast(State, _decode(kind, json.loads(archive.read("state.json")), archive))


def unpack_field(kind: type[State], data: bytes, name: str) -> State:
    """One field of packed state of any format. For settings, which every release can read."""
    with ZipFile(io.BytesIO(data)) as archive:
        value = json.loads(archive.read("state.json"))[name]
        if renamed := getattr(kind, "RENAMED", None):
            value = {renamed.get(key, key): item for key, item in value.items()}
        return cast(State, _decode(kind, value, archive))


def subclass_named(base: type[State], name: str) -> type[State]:
    """The newest subclass of that name among those already defined. Nothing is imported."""
    found = [base]
    for kind in found:
        found += kind.__subclasses__()
    for kind in reversed(found):
        if kind.__qualname__ == name:
            return kind
    raise InputError(f"The model uses a class named {name}. Define or import it first.")


@cache
def _field_types(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)


def _decode(kind: Any, value: Any, archive: ZipFile) -> Any:
    if value is None or kind in (str, int, float, bool):
        return value
    origin, arguments = get_origin(kind), get_args(kind)
    if isinstance(value, dict) and _ARRAY in value:
        return np.load(io.BytesIO(archive.read(value[_ARRAY])), allow_pickle=False)
    if origin in (Union, UnionType):
        choices = [choice for choice in arguments if choice is not NoneType]
        if len(choices) > 1 and isinstance(value, dict | list):
            raise TypeError(f"{kind} cannot be stored. Give its members a Tagged base class.")
        return _decode(choices[0], value, archive) if len(choices) == 1 else value
    if isinstance(value, dict) and _CLASS in value:
        kind = subclass_named(kind, value.pop(_CLASS))
    if isinstance(kind, type) and is_dataclass(kind):
        types, retired = _field_types(kind), getattr(kind, "RETIRED", ())
        value = {name: item for name, item in value.items() if name not in retired}
        if unknown := value.keys() - types.keys():
            raise OutdatedStateError(f"{kind.__name__} no longer has a field {min(unknown)!r}.")
        return kind(**{name: _decode(types[name], item, archive) for name, item in value.items()})
    if origin is dict:
        return dict(_decode(tuple[arguments[0], arguments[1]], pair, archive) for pair in value)  # type: ignore[valid-type]
    if origin is tuple and arguments[-1] is not ...:
        return tuple(_decode(*pair, archive) for pair in zip(arguments, value, strict=True))
    if origin in (list, tuple):
        return origin(_decode(arguments[0], item, archive) for item in value)
    if kind in (date, datetime):
        return kind.fromisoformat(value)
    if isinstance(kind, type) and issubclass(kind, Enum):
        return kind(value)
    return value
