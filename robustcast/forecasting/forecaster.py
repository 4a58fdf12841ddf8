"""Forecasting from Python: frames in, frames out."""

import io
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from datetime import date
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Never, Self
from zipfile import BadZipFile, ZipFile

import numpy as np
import polars as pl

from robustcast._utils.cluster import as_executor
from robustcast._utils.errors import InputError
from robustcast._utils.packing import OutdatedStateError, pack, unpack, unpack_field
from robustcast.forecasting import layout
from robustcast.forecasting.analysis.effects import Effects
from robustcast.forecasting.analysis.stress import SHIFTS, stress
from robustcast.forecasting.candidates.base import Candidate
from robustcast.forecasting.candidates.regressor import Given
from robustcast.forecasting.combine.distribution import Distribution
from robustcast.forecasting.data.observations import Observations
from robustcast.forecasting.evaluation.backtest import Progress, Watcher, backtest
from robustcast.forecasting.evaluation.summary import Backtest
from robustcast.forecasting.layout import Layout
from robustcast.forecasting.learner import Learner
from robustcast.forecasting.log import join
from robustcast.forecasting.output import forecast_frame
from robustcast.forecasting.planning.scenarios import forecast_scenarios
from robustcast.forecasting.settings import Method, ModelSettings, Point, Span, Unit
from robustcast.forecasting.totals.overrides import Override
from robustcast.forecasting.totals.reading import read_overrides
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
from robustcast.tables.io.raw import Raw, Wanted, counted, fold
from robustcast.tables.io.write import write_whole
from robustcast.tables.overlay import overlaid, updated
from robustcast.tables.parse.rows import wanted_for
from robustcast.tables.read import read_future, read_raws, read_table
from robustcast.tables.table import SERIES, TARGET, TIME, Table
from robustcast.tables.tidy import EmptyTableError, tidy

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Names = str | Sequence[str]
_KEYWORDS = {field.name for kind in (Columns, ModelSettings) for field in fields(kind)}


@dataclass(frozen=True)
class _Saved:
    RETIRED: ClassVar = ("format",)

    pandas: bool
    conventional: bool = False
    pandas_types: dict[str, str] = field(default_factory=dict)
    overrides: tuple[Override, ...] = ()


class Forecaster:
    """Forecasts from a table of history, by models that compete on their forward errors.

        model = Forecaster(time="day", target="sales", series="shop", known="price", horizon=14)
        model.fit(frame).predict(future=planned_prices)

    Data is a polars or pandas frame, and results are of the same kind; or it is paths to files.
    With no `time`, the columns are `ds`, `y` and any `unique_id`, and results have those names.
    The keywords from `time` to `final` are the fields of `Columns`, and those from `gamma` on
    are the fields of `ModelSettings`; None leaves one at its default. `executor`, a Dask client or
    a `concurrent.futures` executor, shares out a large panel. `override` is a file or a frame of
    a planner's own numbers. `fit` reads it, and it holds through updates.
    """

    def __init__(
        self,
        *,
        time: Names | None = None,
        target: str | None = None,
        horizon: int = 24,
        executor: Any = None,
        override: Any = None,
        series: Names | None = None,
        known: Names | None = None,
        past: Names | None = None,
        static: Names | None = None,
        hierarchy: Names | None = None,
        groups: Names | None = None,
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
        totals: Unit | None = None,
        bounds: tuple[float | None, float | None] | None = None,
        gap: int | None = None,
        pretrained: str | os.PathLike[str] | None = None,
        candidates: Sequence[Any] | None = None,
        **unknown: Never,
    ) -> None:
        given = {name: value for name, value in locals().items() if name not in ("self", "unknown")}
        self._given, self.horizon = given, _checked(horizon)
        options = {name: given[name] for name in _KEYWORDS & given.keys()}
        options |= {"time": layout.TIME} if time is None else {}
        options |= {"target": layout.TARGET} if target is None else {}
        self.columns, self.settings = _split(options | unknown)
        self.executor = as_executor(executor)
        self.notes: tuple[str, ...] = ()
        """What the last call had to say about the data or the forecast."""
        self._table: Table | None = None
        self._state: CheckpointedLearner | None = None
        self._layout = Layout()
        self._override = override
        self._overrides: tuple[Override, ...] = ()

    def __repr__(self) -> str:
        state = "not fitted"
        if (table := self._table) is not None:
            seen = table.frame.drop_nulls(TARGET)
            last = table.grid.text(int(table.grid.periods(seen[TIME]).max(initial=0)))
            state = f"fitted to {seen[SERIES].n_unique():,} {table.grid.name} series up to {last}"
        ahead = counted(self.horizon, "period")
        return f"<Forecaster of {self.columns.target!r}, {ahead} ahead, {state}>"

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The keywords that it was made with."""
        return dict(self._given)

    def set_params(self, **keywords: Any) -> Self:
        """Change some keywords. It then has to be fitted again."""
        vars(self).update(vars(type(self)(**self._given | keywords)))
        return self

    def __sklearn_clone__(self) -> Self:
        """Unfitted. It shares the executor, which could not be copied."""
        return type(self)(**self._given)

    def fit(self, data: Any) -> Self:
        """Learn from this history alone. Trailing rows with no target give future covariates."""
        table = self.read(data)
        overrides = read_overrides(self._override, table, self.settings)
        self._learn(self._untrained(table), table)
        self._layout, self._overrides = self._layout_of(data), overrides
        return self

    def update(self, data: Any) -> Self:
        """Add new, late or revised rows. The result is that of fitting everything at once."""
        if self._table is None or self._state is None:
            return self.fit(data)
        try:
            table = _updated(self._table, data)
        except EmptyTableError:
            return self
        self._learn(self._state, table)
        return self

    def predict(
        self,
        future: Any = None,
        *,
        scenarios: Mapping[str, Any] | None = None,
        horizon: int | None = None,
        override: Any = None,
    ) -> Any:
        """The forecast table for the `horizon` periods after the last target.

        `future` holds the known covariates of those periods. `scenarios` gives other values of
        them, by name. Each adds its rows and a column `scenario`, in which the plan is `baseline`.
        A shorter `horizon` gives the first periods of the same forecast. `override` adds to the
        forecaster's own, for this call.
        """
        learner, table = self._fitted(future)
        overrides = self._overrides + read_overrides(override, table, self.settings)
        model = replace(learner.model(), overrides=overrides)
        if horizon is not None:
            model = replace(model, horizon=_checked(horizon, self.horizon))
        forecast = (
            forecast_scenarios(model, table, scenarios) if scenarios else model.forecast(table)
        )
        self.notes = forecast.notes
        return self._layout.dressed(forecast.frame)

    def plot(
        self, series: Any = None, *, future: Any = None, history: int | None = None
    ) -> "Figure":
        """The last `history` periods, and each coming one's forecast with its bands.

        `series` is one id or several, by default the largest few. `future` is as in `predict`.
        """
        from robustcast.forecasting.plot import plot

        learner, table = self._fitted(future)
        observations, by_period = Observations(table), ModelSettings(point=self.settings.point)
        model = replace(learner.model(), overrides=self._overrides)
        rows = forecast_frame(model.distribution(observations), by_period)
        return plot(observations.table, rows, series, history)

    def past_forecasts(self, start: str | date | None = None) -> Any:
        """Each past period's mean and bands, as forecast before its block began, and its `actual`.

        The history is learnt again, from `start` on. By default that is as far back as the monitor
        would look. `backtest` gives forecasts of every step.
        """
        table = self._history().latest()
        since = None if start is None else table.grid.period_of(start, table.columns.dayfirst)
        logs = list(self._untrained(table).learner.advance(table, None, self.executor, since))
        log = join(logs) if logs else None
        if log is None or (since is not None and since >= log.stop):
            raise InputError("There is no past forecast. Give more history, or an earlier start.")
        log = log if since is None else log.cut(since, log.stop)
        return self._layout.dressed(log.to_frame(table.grid))

    def distribution(self, future: Any = None) -> Distribution:
        """The same forecast as a `Distribution`: any quantile, chances, sums and sample paths."""
        learner, table = self._fitted(future)
        return replace(learner.model(), overrides=self._overrides).distribution(table)

    def weights(self) -> Any:
        """Each candidate's weight in each series."""
        learner, table = self._fitted()
        weights = learner.model().make_up(table).weights
        return self._layout.dressed(weights.sort("series", maintain_order=True))

    def shares(self, future: Any = None) -> Any:
        """Each mean as a sum of `history` and a share for each covariate."""
        learner, table = self._fitted(future)
        return self._layout.dressed(learner.model().make_up(table).shares)

    def effects(self, future: Any = None, *, curves: bool = False) -> Any:
        """For each series and covariate: what one unit more adds to a period of the forecast.

        With `curves`, the forecast at each of several values instead. See docs/effects.md.
        """
        learner, table = self._fitted(future)
        observations = Observations(table)
        found = Effects.of(learner.model(), observations).with_totals(observations)
        self.notes = found.notes
        return self._layout.dressed(found.curves if curves else found.frame)

    def stress(self, future: Any = None, *, shifts: Sequence[float] = SHIFTS) -> Any:
        """The error if the world shifted so many times as much as it has, and the best gamma."""
        learner, table = self._fitted(future)
        found = stress(learner.model(), table, shifts)
        self.notes = found.notes
        return self._layout.dressed(found.frame)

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
        return result.dressed(self._layout if data is None else self._layout_of(data))

    def read(self, data: Any) -> Table:
        """Data as this forecaster understands it."""
        if isinstance(data, Table):
            return data
        columns = self.columns
        if self._given["time"] is None and self._given["series"] is None:
            header = _raws(data, "the data", wanted_for(columns))[0].header
            columns = replace(columns, series=(layout.ID,) * (fold(layout.ID) in map(fold, header)))
        return (read_table if _is_paths(data) else tidy)(data, columns)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and its history to one file, which holds data and no code.

        Of a scikit-learn candidate it holds the class and the parameters, so `load` fits again.
        """
        learner, buffer, shape = self._fitted()[0], io.BytesIO(), self._layout
        with ZipFile(buffer, "w") as archive:
            if given := [each for each in self.settings.candidates if isinstance(each, Given)]:
                from robustcast._utils.recipes import recipe_of

                recipes = {n: recipe_of(n.estimator, f"The candidate {n}") for n in given}
                archive.writestr("regressors.json", json.dumps(recipes))
                learner = self._untrained(self._history()).learner
            saved = _Saved(shape.pandas, shape.conventional, shape.pandas_types, self._overrides)
            archive.writestr("forecaster", pack(saved))
            archive.writestr("learner", pack(learner))
            table = self._history()
            frames = {"history": table.frame, "events": table.parts, "keys": shape.keys}
            for name, frame in frames.items():
                if frame is not None:
                    frame.write_parquet(content := io.BytesIO())
                    archive.writestr(f"{name}.parquet", content.getvalue())
        write_whole(Path(path), buffer.getvalue())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """What `save` wrote, ready to predict and to be updated.

        A model that another release saved is fitted again, from the history in the file.
        """
        try:
            with ZipFile(path) as archive:
                parts = {name: archive.read(name) for name in archive.namelist()}
            saved, state = unpack(_Saved, parts["forecaster"]), parts["learner"]
            frame = pl.read_parquet(parts["history.parquet"])
            columns = unpack_field(Columns, state, "columns")
            settings = unpack_field(ModelSettings, state, "settings")
        except FileNotFoundError:
            raise InputError(f"{path} does not exist. Check the path.") from None
        except (BadZipFile, KeyError):
            raise InputError(f"{path} is damaged, or is not a saved Forecaster.") from None
        except OutdatedStateError:
            raise InputError(f"{path} was saved by a later release. Upgrade robustcast.") from None
        options = vars(columns) | vars(settings)
        if saved.conventional:
            options["time"] = None
        if recipes := json.loads(parts.get("regressors.json", "{}")):
            from robustcast._utils.recipes import from_recipe

            named = settings.candidates
            options["candidates"] = [from_recipe(recipes.get(name, name)) for name in named]
        loaded = cls(horizon=unpack_field(int, state, "horizon"), **options)
        keys = pl.read_parquet(parts["keys.parquet"]) if saved.conventional else pl.DataFrame()
        loaded._layout = Layout(saved.pandas, saved.conventional, keys, saved.pandas_types)
        loaded._overrides = saved.overrides
        events = pl.read_parquet(parts["events.parquet"]) if "events.parquet" in parts else None
        grid = unpack_field(Grid, state, "grid")
        loaded._table = table = Table(frame, grid, columns, parts=events)
        with suppress(OutdatedStateError):
            if not recipes:
                loaded._state = CheckpointedLearner(unpack(Learner, state), table.latest())
        if loaded._state is None:
            loaded._learn(loaded._untrained(table), table)
        return loaded

    def _layout_of(self, data: Any) -> Layout:
        return Layout.of(data, conventional=self._given["time"] is None)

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
        given["candidates"] = _candidate_names(given["candidates"])
    if isinstance(given.get("missing"), int | float):
        given["missing"] = [given["missing"]]
    for name in given.keys() & {"events", "exclude"}:
        given[name] = tuple(Span(**s) if isinstance(s, dict) else s for s in given[name])
    return (
        Columns(**{name: given[name] for name in given.keys() & reading}),
        ModelSettings(**{name: given[name] for name in given.keys() & modelling}),
    )


def _checked(horizon: Any, most: float = np.inf) -> int:
    if isinstance(horizon, bool) or not isinstance(horizon, int | np.integer) or horizon < 1:
        raise InputError(f"The horizon is {horizon!r}. Use a whole number of periods, from 1.")
    if horizon > most:
        raise InputError(f"The horizon is {horizon}, but {most} was learnt. Fit a longer one.")
    return int(horizon)


def _candidate_names(candidates: Any) -> tuple[str, ...]:
    names: list[str] = []
    for each in candidates if isinstance(candidates, list | tuple) else [candidates]:
        if isinstance(each, type) and issubclass(each, Candidate):
            each = f"{each.__module__}:{each.__qualname__}"
        names.append(each if isinstance(each, str) else Given.of(each, names))
    return tuple(names)


def _raws(data: Any, name: str, wanted: Wanted) -> list[Raw]:
    return read_raws(data, wanted) if _is_paths(data) else [from_frame(name, data, wanted)]


def _updated(history: Table, data: Any) -> Table:
    if isinstance(data, Table):
        return overlaid(history, data)
    return updated(history, _raws(data, "the update", wanted_for(history.columns)))


def _is_paths(data: Any) -> bool:
    paths = data if isinstance(data, list | tuple) else [data]
    return all(isinstance(path, str | os.PathLike) for path in paths)
