"""State as bytes, without pickles.

The format is a zip archive: `state.json` holds the structure, and refers to one `.npy` member per
array. Types come from the dataclasses' annotations, never from the data, so opening a stored model
cannot run code. A field that the data lacks takes its default.
"""

import io
import json
from dataclasses import fields, is_dataclass
from datetime import date, datetime
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints
from zipfile import ZipFile, ZipInfo

import numpy as np

State = TypeVar("State")
_ARRAY = "@array"


def pack(state: object) -> bytes:
    """Serialise nested dataclasses, tuples, lists, dicts, arrays and scalars."""
    buffer = io.BytesIO()
    # ZipInfo's fixed date keeps equal states equal as bytes.
    with ZipFile(buffer, "w") as archive:

        def encode(value: Any) -> Any:
            if isinstance(value, np.ndarray):
                name = f"{len(archive.filelist)}.npy"
                with archive.open(ZipInfo(name), "w", force_zip64=True) as member:
                    np.save(member, value, allow_pickle=False)
                return {_ARRAY: name}
            if isinstance(value, np.generic):
                return value.item()
            if isinstance(value, Enum):
                return value.value
            if isinstance(value, date):
                return value.isoformat()
            if is_dataclass(value):
                return {f.name: encode(getattr(value, f.name)) for f in fields(value) if f.init}
            if isinstance(value, dict):
                return [[encode(key), encode(item)] for key, item in value.items()]
            if isinstance(value, list | tuple):
                return [encode(item) for item in value]
            return value

        archive.writestr(ZipInfo("state.json"), json.dumps(encode(state)))
    return buffer.getvalue()


def unpack(kind: type[State], data: bytes) -> State:
    """Rebuild what `pack` wrote."""
    with ZipFile(io.BytesIO(data)) as archive:
        return cast(State, _decode(kind, json.loads(archive.read("state.json")), archive))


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
        return _decode(choices[0], value, archive) if len(choices) == 1 else value
    if isinstance(kind, type) and is_dataclass(kind):
        types = _field_types(kind)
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
