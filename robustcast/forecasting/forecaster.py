"""Forecasting from Python: frames in, frames out."""

import io
import os
from copy import deepcopy
from dataclasses import dataclass, fields, replace
from datetime import date
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile, ZipFile

import numpy as np
import polars as pl

from robustcast._utils.cluster import as_executor
from robustcast._utils.errors import InputError
from robustcast._utils.packing import pack, unpack
from robustcast.forecasting.evaluation.backtest import Progress, Watcher, backtest
from robustcast.forecasting.evaluation.summary import FRAMES, Backtest
from robustcast.forecasting.learner import Learner
from robustcast.forecasting.settings import ModelSettings, Span
from robustcast.forecasting.training.rewind import Follower, overlaid
from robustcast.tables.columns import Columns
from robustcast.tables.io.formats import from_frame
from robustcast.tables.io.write import write_whole
from robustcast.tables.parse.rows import wanted_for
from robustcast.tables.read import read_future, read_raws, read_table
from robustcast.tables.table import TARGET, Table
from robustcast.tables.tidy import EmptyTableError, assemble, tidy

_FORMAT = 1


@dataclass(frozen=True)
class _Saved:
    format: int
    pandas: bool


class Forecaster:
    """Anchor regression on lags, seasons and covariates, tuned by its own forward scores.

        model = Forecaster(time="day", target="sales", series="shop", known="price", horizon=14)
        model.fit(frame).predict(future=planned_prices)

    Keywords are the fields of `Columns` (`series`, `known`, `past`, `missing`, `dayfirst`,
    `timezone`...) and of `ModelSettings` (`gamma`, `quantile`, `half_life`, `country`...).
    Data is a polars or pandas frame, and results are of the same kind; or it is paths to files.
    `executor`, a Dask client or a `concurrent.futures` executor, shares out a large panel.
    """

    def __init__(
        self,
        *,
        time: str | list[str],
        target: str,
        horizon: int = 24,
        executor: Any = None,
        **options: Any,
    ) -> None:
        if isinstance(horizon, bool) or not isinstance(horizon, int | np.integer) or horizon < 1:
            raise InputError(f"The horizon is {horizon!r}. Use a whole number of periods, from 1.")
        self.horizon = int(horizon)
        self.columns, self.settings = _split({"time": time, "target": target, **options})
        self.executor = as_executor(executor)
        self.notes: tuple[str, ...] = ()
        """What the last call had to say about the data or the forecast."""
        self._table: Table | None = None
        self._follower: Follower | None = None
        self._pandas = False

    def __repr__(self) -> str:
        return f"<Forecaster of {self.columns.target!r}, {self.horizon} periods ahead>"

    def fit(self, data: Any) -> Self:
        """Learn from this history alone. Trailing rows with no target give future covariates."""
        table = self.read(data)
        self._learn(
            Follower(Learner(table.grid, table.columns, self.horizon, self.settings)), table
        )
        self._pandas = _is_pandas(data)
        return self

    def update(self, data: Any) -> Self:
        """Add new, late or revised rows. The result is that of fitting everything at once."""
        if self._table is None or self._follower is None:
            return self.fit(data)
        try:
            table = overlaid(self._table, _read_more(data, self._table))
        except EmptyTableError:
            return self
        # On a copy, so that a failure leaves the fit as it was.
        learner, checkpoints = deepcopy(self._follower.learner), dict(self._follower.checkpoints)
        self._learn(Follower(learner, self._follower.seen, checkpoints), table)
        return self

    def predict(self, future: Any = None) -> Any:
        """The forecast table for the `horizon` periods after the last target.

        `future` holds the known covariates of those periods.
        """
        learner, table = self._fitted(future)
        forecast = learner.model().forecast(table)
        self.notes = forecast.notes
        return _as_kind(forecast.frame, self._pandas)

    def shares(self, future: Any = None) -> Any:
        """Each forecast as a sum of `history` and a share for each covariate."""
        learner, table = self._fitted(future)
        return _as_kind(learner.model().shares(table), self._pandas)

    def explain(self) -> dict[str, Any]:
        """Gamma and why, and the other choices in force."""
        return self._fitted()[0].model().explain()

    def backtest(
        self,
        data: Any = None,
        *,
        start: str | date,
        step: int | None = None,
        watcher: Watcher | None = None,
        progress: Progress | None = None,
    ) -> Backtest:
        """Forecast from `start` and every `step` periods after it, using only what was known then.

        The data defaults to what was fitted, and the fit is left as it is.
        """
        table = self._history() if data is None else self.read(data)
        pandas = self._pandas if data is None else _is_pandas(data)
        result = backtest(
            table,
            self.horizon,
            self.settings,
            start,
            step,
            watcher=watcher,
            progress=progress,
            executor=self.executor,
        )
        return replace(result, **{name: _as_kind(getattr(result, name), pandas) for name in FRAMES})

    def read(self, data: Any) -> Table:
        """Data as this forecaster understands it."""
        if isinstance(data, Table):
            return data
        return (read_table if _is_paths(data) else tidy)(data, self.columns)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and its history to one file, which holds data and no code."""
        learner, buffer = self._fitted()[0], io.BytesIO()
        with ZipFile(buffer, "w") as archive:
            archive.writestr("forecaster", pack(_Saved(_FORMAT, self._pandas)))
            archive.writestr("learner", pack(learner))
            history = io.BytesIO()
            self._history().frame.write_parquet(history)
            archive.writestr("history.parquet", history.getvalue())
        write_whole(Path(path), buffer.getvalue())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """What `save` wrote, ready to predict and to be updated."""
        try:
            with ZipFile(path) as archive:
                saved = unpack(_Saved, archive.read("forecaster"))
                if saved.format != _FORMAT:
                    raise InputError(f"{path} was saved by another version. Fit the model again.")
                learner = unpack(Learner, archive.read("learner"))
                frame = pl.read_parquet(archive.read("history.parquet"))
        except FileNotFoundError:
            raise InputError(f"{path} does not exist. Check the path.") from None
        except (BadZipFile, KeyError):
            raise InputError(f"{path} is damaged, or is not a saved Forecaster.") from None
        loaded = cls(horizon=learner.horizon, **vars(learner.columns), **vars(learner.settings))
        loaded._table, loaded._pandas = Table(frame, learner.grid, learner.columns), saved.pandas
        loaded._follower = Follower(learner, loaded._table.latest())
        return loaded

    def _learn(self, follower: Follower, table: Table) -> None:
        latest = table.latest()
        for until in follower.stops(latest):
            for _ in follower.learner.replay(latest, until, executor=self.executor):
                pass
        self._table, self._follower, self.notes = table, follower, table.notes

    def _history(self) -> Table:
        if self._table is None:
            raise InputError("This Forecaster has no history yet. Call fit first.")
        return self._table

    def _fitted(self, future: Any = None) -> tuple[Learner, Table]:
        table = self._history().latest()
        assert self._follower is not None
        return self._follower.learner, table if future is None else read_future(future, table)


def _split(options: dict[str, Any]) -> tuple[Columns, ModelSettings]:
    reading, modelling = ({field.name for field in fields(k)} for k in (Columns, ModelSettings))
    for name in options.keys() - reading - modelling:
        similar = get_close_matches(name, reading | modelling, n=1)
        remedy = f"Did you mean {similar[0]!r}?" if similar else "Remove it."
        raise InputError(f"{name!r} is not a known setting. {remedy}")
    given = {name: value for name, value in options.items() if value is not None}
    if isinstance(given.get("missing"), int | float):
        given["missing"] = [given["missing"]]
    for name in given.keys() & {"events", "exclude"}:
        given[name] = tuple(Span(**s) if isinstance(s, dict) else s for s in given[name])
    return (
        Columns(**{name: given[name] for name in given.keys() & reading}),
        ModelSettings(**{name: given[name] for name in given.keys() & modelling}),
    )


def _read_more(data: Any, history: Table) -> Table:
    """Further rows, read as the history was: a few rows cannot show their grid or their kinds."""
    if isinstance(data, Table):
        return data
    kinds = {column.name: column.dtype for column in history.frame if column.count()}
    labelled = [name for name in history.columns.covariates if kinds.get(name) == pl.String]
    columns = replace(history.columns, categorical=(*history.columns.categorical, *labelled))
    # Rows that an update leaves out are no zeros: the history may hold them.
    columns = replace(columns, gaps="missing")
    wanted = wanted_for(columns)
    raws = read_raws(data, wanted) if _is_paths(data) else [from_frame("the update", data, wanted)]
    rows = assemble(raws, columns, history.grid, partial=False, whole=False)
    if columns.repeats == "count":
        rows = replace(rows, frame=rows.frame.filter(pl.col(TARGET).ne_missing(0)))
    for column in rows.frame:
        if column.dtype == pl.String and column.count() and kinds.get(column.name) == pl.Float64:
            raise InputError(
                f"Column {column.name!r} of the update holds {column.drop_nulls()[0]!r}, but "
                "numbers in the history. Correct it, or list it in `missing`."
            )
    return rows


def _is_paths(data: Any) -> bool:
    paths = data if isinstance(data, list | tuple) else [data]
    return all(isinstance(path, str | os.PathLike) for path in paths)


def _is_pandas(data: Any) -> bool:
    return hasattr(data, "iloc")


def _as_kind(frame: pl.DataFrame, pandas: bool) -> Any:
    """Through numpy, so that pyarrow need not be installed."""
    if not pandas:
        return frame
    import pandas as pd

    converted = pd.DataFrame({column.name: column.to_numpy() for column in frame})
    for name, kind in frame.schema.items():
        if isinstance(kind, pl.Datetime) and kind.time_zone:
            converted[name] = converted[name].dt.tz_localize("UTC").dt.tz_convert(kind.time_zone)
    return converted
