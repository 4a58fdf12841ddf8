"""Forecasting from Python: frames in, frames out."""

import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from datetime import date
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Never, Self
from zipfile import BadZipFile, ZipFile

import numpy as np
import polars as pl

from robustcast._utils.cluster import as_executor
from robustcast._utils.errors import InputError
from robustcast._utils.frames import like_pandas
from robustcast._utils.packing import OutdatedStateError, pack, unpack, unpack_field
from robustcast.forecasting.combine.distribution import Distribution
from robustcast.forecasting.evaluation.backtest import Progress, Watcher, backtest
from robustcast.forecasting.evaluation.summary import FRAMES, Backtest
from robustcast.forecasting.learner import Learner
from robustcast.forecasting.planning.scenarios import forecast_scenarios
from robustcast.forecasting.settings import Method, ModelSettings, Point, Span
from robustcast.forecasting.training.checkpoints import CheckpointedLearner
from robustcast.tables.columns import (
    Columns,
    Decimal,
    Gaps,
    LaterRows,
    RepeatedHour,
    Repeats,
    Weeks,
)
from robustcast.tables.grid import Grid
from robustcast.tables.io.formats import from_frame
from robustcast.tables.io.write import write_whole
from robustcast.tables.overlay import overlaid
from robustcast.tables.parse.rows import wanted_for
from robustcast.tables.read import read_future, read_raws, read_table
from robustcast.tables.table import TARGET, Table
from robustcast.tables.tidy import EmptyTableError, assemble, tidy

Names = str | Sequence[str]
_KEYWORDS = {field.name for kind in (Columns, ModelSettings) for field in fields(kind)}


@dataclass(frozen=True)
class _Saved:
    pandas: bool


class Forecaster:
    """Forecasts from a table of history, by models that compete on their forward errors.

        model = Forecaster(time="day", target="sales", series="shop", known="price", horizon=14)
        model.fit(frame).predict(future=planned_prices)

    Data is a polars or pandas frame, and results are of the same kind; or it is paths to files.
    The keywords from `time` to `final` are the fields of `Columns`, and those from `gamma` on
    are the fields of `ModelSettings`; None leaves one at its default. `executor`, a Dask client or
    a `concurrent.futures` executor, shares out a large panel.
    """

    def __init__(
        self,
        *,
        time: Names,
        target: str,
        horizon: int = 24,
        executor: Any = None,
        series: Names | None = None,
        known: Names | None = None,
        past: Names | None = None,
        static: Names | None = None,
        hierarchy: Names | None = None,
        anchor: Names | None = None,
        external: Names | None = None,
        watch: str | None = None,
        keep: Names | None = None,
        categorical: Names | None = None,
        wide: Names | None = None,
        known_at: str | None = None,
        missing: float | str | Sequence[float | str] | None = None,
        dayfirst: bool | None = None,
        timezone: str | None = None,
        frequency: str | None = None,
        repeats: Repeats | None = None,
        gaps: Gaps | None = None,
        repeated_hour: RepeatedHour | None = None,
        later_rows: LaterRows | None = None,
        weeks: Weeks | None = None,
        periods_per_day: int | None = None,
        decimal: Decimal | None = None,
        sheet: str | None = None,
        encoding: str | None = None,
        final: bool | None = None,
        gamma: float | None = None,
        risk_quantile: float | None = None,
        half_life: float | None = None,
        window: int | None = None,
        method: Method | None = None,
        country: str | None = None,
        countries: dict[str, str] | None = None,
        events: Sequence[Span | dict[str, Any]] | None = None,
        exclude: Sequence[Span | dict[str, Any]] | None = None,
        delays: dict[str, int] | None = None,
        signs: dict[str, str] | None = None,
        point: Point | None = None,
        quantiles: float | Sequence[float] | None = None,
        exceeds: float | Sequence[float] | None = None,
        cumulative: bool | None = None,
        bounds: tuple[float | None, float | None] | None = None,
        gap: int | None = None,
        pretrained: str | os.PathLike[str] | None = None,
        candidates: Sequence[type | str] | None = None,
        **unknown: Never,
    ) -> None:
        given = {name: value for name, value in locals().items() if name in _KEYWORDS}
        if isinstance(horizon, bool) or not isinstance(horizon, int | np.integer) or horizon < 1:
            raise InputError(f"The horizon is {horizon!r}. Use a whole number of periods, from 1.")
        self.horizon = int(horizon)
        self.columns, self.settings = _split(given | unknown)
        self.executor = as_executor(executor)
        self.notes: tuple[str, ...] = ()
        """What the last call had to say about the data or the forecast."""
        self._table: Table | None = None
        self._state: CheckpointedLearner | None = None
        self._pandas = False

    def __repr__(self) -> str:
        return f"<Forecaster of {self.columns.target!r}, {self.horizon} periods ahead>"

    def fit(self, data: Any) -> Self:
        """Learn from this history alone. Trailing rows with no target give future covariates."""
        table = self.read(data)
        self._learn(self._untrained(table), table)
        self._pandas = _is_pandas(data)
        return self

    def update(self, data: Any) -> Self:
        """Add new, late or revised rows. The result is that of fitting everything at once."""
        if self._table is None or self._state is None:
            return self.fit(data)
        try:
            table = overlaid(self._table, _read_more(data, self._table))
        except EmptyTableError:
            return self
        self._learn(self._state, table)
        return self

    def predict(self, future: Any = None, *, scenarios: Mapping[str, Any] | None = None) -> Any:
        """The forecast table for the `horizon` periods after the last target.

        `future` holds the known covariates of those periods. `scenarios` gives other values of
        them, by name. Each adds its rows and a column `scenario`, in which the plan is `baseline`.
        """
        learner, table = self._fitted(future)
        model = learner.model()
        forecast = (
            forecast_scenarios(model, table, scenarios) if scenarios else model.forecast(table)
        )
        self.notes = forecast.notes
        return _as_kind(forecast.frame, self._pandas)

    def distribution(self, future: Any = None) -> Distribution:
        """The same forecast as a `Distribution`: any quantile, chances, sums and sample paths."""
        learner, table = self._fitted(future)
        return learner.model().distribution(table)

    def weights(self) -> Any:
        """Each candidate's weight in each series."""
        learner, table = self._fitted()
        return _as_kind(
            learner.model().make_up(table).weights.sort("series", maintain_order=True), self._pandas
        )

    def shares(self, future: Any = None) -> Any:
        """Each mean as a sum of `history` and a share for each covariate."""
        learner, table = self._fitted(future)
        return _as_kind(learner.model().make_up(table).shares, self._pandas)

    def explain(self) -> dict[str, Any]:
        """Gamma and why, and the other choices in force."""
        return self._fitted()[0].model().explain()

    def backtest(
        self,
        data: Any = None,
        *,
        start: str | date,
        step: int | None = None,
        unseen: bool = False,
        freeze: bool = False,
        watcher: Watcher | None = None,
        progress: Progress | None = None,
    ) -> Backtest:
        """Forecast from `start` and every `step` periods after it, using only what was known then.

        The data defaults to what was fitted, and the fit is left as it is. With `unseen`, each
        series is forecast by a model that never saw its target. With `freeze`, no target from
        `start` on is used.
        """
        table = self._history() if data is None else self.read(data)
        pandas = self._pandas if data is None else _is_pandas(data)
        result = backtest(
            table,
            self.horizon,
            self.settings,
            start,
            step,
            unseen=unseen,
            freeze=freeze,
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
            archive.writestr("forecaster", pack(_Saved(self._pandas)))
            archive.writestr("learner", pack(learner))
            history = io.BytesIO()
            self._history().frame.write_parquet(history)
            archive.writestr("history.parquet", history.getvalue())
        write_whole(Path(path), buffer.getvalue())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """What `save` wrote, ready to predict and to be updated.

        A model that another release saved is fitted again, from the history in the file.
        """
        try:
            with ZipFile(path) as archive:
                pandas = unpack_field(bool, archive.read("forecaster"), "pandas")
                state = archive.read("learner")
                frame = pl.read_parquet(archive.read("history.parquet"))
        except FileNotFoundError:
            raise InputError(f"{path} does not exist. Check the path.") from None
        except (BadZipFile, KeyError):
            raise InputError(f"{path} is damaged, or is not a saved Forecaster.") from None
        try:
            columns = unpack_field(Columns, state, "columns")
            settings = unpack_field(ModelSettings, state, "settings")
        except OutdatedStateError:
            raise InputError(f"{path} was saved by a later release. Upgrade robustcast.") from None
        loaded = cls(horizon=unpack_field(int, state, "horizon"), **vars(columns), **vars(settings))
        table, loaded._pandas = Table(frame, unpack_field(Grid, state, "grid"), columns), pandas
        try:
            loaded._table, loaded._state = (
                table,
                CheckpointedLearner(unpack(Learner, state), table.latest()),
            )
        except OutdatedStateError:
            loaded._learn(loaded._untrained(table), table)
        return loaded

    def _untrained(self, table: Table) -> CheckpointedLearner:
        return CheckpointedLearner(Learner(table.grid, table.columns, self.horizon, self.settings))

    def _learn(self, state: CheckpointedLearner, table: Table) -> None:
        """A failure leaves the fit as it was."""
        state = state.ready_for(latest := table.latest())
        state.learner.fit(latest, executor=self.executor)
        self._table, self._state, self.notes = table, state, table.notes

    def _history(self) -> Table:
        if self._table is None:
            raise InputError("This Forecaster has no history yet. Call fit first.")
        return self._table

    def _fitted(self, future: Any = None) -> tuple[Learner, Table]:
        table = self._history().latest()
        assert self._state is not None
        return self._state.learner, table if future is None else read_future(
            future, table, new_series=True
        )


def _split(options: dict[str, Any]) -> tuple[Columns, ModelSettings]:
    reading, modelling = ({field.name for field in fields(k)} for k in (Columns, ModelSettings))
    for name in options.keys() - _KEYWORDS:
        similar = get_close_matches(ModelSettings.RENAMED.get(name, name), _KEYWORDS, n=1)
        remedy = f"Did you mean {similar[0]!r}?" if similar else "Remove it."
        raise InputError(f"{name!r} is not a known setting. {remedy}")
    given = {name: value for name, value in options.items() if value is not None}
    if "pretrained" in given:
        given["pretrained"] = os.fspath(given["pretrained"])
    if "candidates" in given:
        given["candidates"] = tuple(
            each if isinstance(each, str) else f"{each.__module__}:{each.__qualname__}"
            for each in given["candidates"]
        )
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
    return like_pandas(frame) if pandas else frame
