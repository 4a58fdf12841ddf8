"""Results in the user's terms: their kind of frame and, by convention, their names and types."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import polars as pl

from robustcast._utils.frames import like_pandas
from robustcast.tables.io.formats import from_frame
from robustcast.tables.io.raw import LINE, Wanted
from robustcast.tables.parse.cells import clean_labels

ID, TIME, TARGET = "unique_id", "ds", "y"
"""The columns that need not be named."""


@dataclass(frozen=True)
class Layout:
    pandas: bool = False
    conventional: bool = False
    """Results say `unique_id`, `ds` and `y`, in place of `series`, `time` and `actual`."""
    keys: pl.DataFrame = field(default_factory=pl.DataFrame)
    """A row for each of the data's ids, with the types that its `ID` and `TIME` had."""
    pandas_types: dict[str, str] = field(default_factory=dict)
    """Those two types, where pandas has finer ones than polars."""

    @classmethod
    def of(cls, data: Any, *, conventional: bool) -> Self:
        """The layout of a polars or pandas frame. Any other data gives polars with text ids."""
        layout = cls(hasattr(data, "iloc"), conventional)
        is_frame = layout.pandas or isinstance(data, pl.DataFrame | pl.LazyFrame)
        if not (conventional and is_frame):
            return layout
        keys = from_frame("the data", data, Wanted((ID, TIME, TARGET), others=False)).frame
        keys = keys.drop(LINE).select(pl.selectors.by_name(ID, TIME, require_all=False))
        if ID in keys.columns:
            keys = keys.unique(ID, maintain_order=True)
        if not layout.pandas:
            return replace(layout, keys=keys)
        types = {name: data.dtypes[name] for name in keys.columns if name in data.columns}
        if hasattr(types.get(ID), "categories") and types[ID].categories.dtype.kind in "iu":
            keys = keys.cast({ID: pl.Int64})
        return replace(layout, keys=keys, pandas_types={n: str(t) for n, t in types.items()})

    def dressed(self, frame: pl.DataFrame) -> Any:
        """A result, as the user gets it."""
        if not self.conventional:
            return like_pandas(frame) if self.pandas else frame
        frame = frame.rename({"series": ID, "time": TIME, "actual": TARGET}, strict=False)
        types = {name: kind for name, kind in self.pandas_types.items() if name in frame.columns}
        if ID in frame.columns and ID in self.keys.columns:
            ids = self._ids(frame[ID])
            types = {n: kind for n, kind in types.items() if n != ID or ids is not None}
            frame = frame if ids is None else frame.with_columns(ids)
        # Times that were text, or have gained a zone, stay as the forecaster has them.
        if _same_clock(self.keys.schema.get(TIME), frame.schema.get(TIME)):
            frame = frame.cast({TIME: self.keys.schema[TIME]})
        else:
            types.pop(TIME, None)
        return like_pandas(frame).astype(types) if self.pandas else frame

    def _ids(self, names: pl.Series) -> pl.Series | None:
        """The ids that names stand for. None if one, such as a total's, is not of their type."""
        own = self.keys[ID]
        spellings = pl.DataFrame({"name": clean_labels(own), ID: own}).unique("name", keep="first")
        found = names.to_frame("name").join(spellings, "name", "left", maintain_order="left")[ID]
        if found.has_nulls() and own.dtype != pl.Boolean:
            found = found.fill_null(names.cast(own.dtype, strict=False))
        return None if found.has_nulls() else found


def _same_clock(*types: pl.DataType | None) -> bool:
    zones = {getattr(kind, "time_zone", None) for kind in types}
    return len(zones) == 1 and all(isinstance(kind, pl.Date | pl.Datetime) for kind in types)
