"""The forecast job: issue a forecast from the live model and the newest data."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any

import polars as pl
from sqlalchemy import Connection

from robustcast._utils.errors import InputError
from robustcast._utils.packing import pack
from robustcast.forecasting.settings import ModelSettings
from robustcast.tables.grid import Grid
from robustcast.tables.table import Table
from robustcast_services.config import StreamConfig
from robustcast_services.roles import Job, lock_name
from robustcast_services.store import forecasts, models, overrides, runs
from robustcast_services.store.database import Store
from robustcast_services.store.models import ModelVersion
from robustcast_services.trainer.versions import check_inputs, load_model
from robustcast_services.trainer.view import View, take_view

if TYPE_CHECKING:
    from robustcast.forecasting.model import Forecast, Model
    from robustcast.forecasting.totals.overrides import Override

PINNED_NOTE = "Model version {} was pinned when this was issued."


class BusyError(InputError):
    """A job of the trainer is running, and the caller would not wait for it."""


@dataclass(frozen=True)
class Basis:
    """What a forecast is made from: `model.forecast(table, origin)`."""

    version: ModelVersion
    model: "Model"
    table: Table
    origin: int
    refitted: bool
    """The stored model had an earlier format."""


def publish(
    store: Store,
    stream: StreamConfig,
    slot: datetime,
    now: datetime,
    as_of: str | datetime | None = None,
    fitted: int | None = None,
) -> dict[str, Any]:
    """Gives the ledger's details. `fitted` is the version that was fitted as of `as_of`."""
    with store.read() as connection:
        view, live = take_view(connection, stream, as_of), models.live(connection, stream.name)
        if view is None or live is None:
            return {"skipped": "there is no model yet"}
        version, notes = live.model, []
        knows_too_much = as_of is not None and view.grid.period_of(version.cutoff) > view.end
        if live.pinned and not knows_too_much:
            notes.append(PINNED_NOTE.format(version.version))
        elif fitted is not None:
            version = models.find(connection, stream.name, fitted) or version
        current, origin = forecasts.latest(connection, stream.name), view.grid.time(view.origin)
        # A replay says what the model would have said, before anyone overrode it.
        is_replay = view.as_of and current and current.is_ahead_of(origin, view.as_of)
        planned = {} if is_replay else overrides_from(connection, stream.name, view.grid, origin)
        inputs = f"{version.version} {view.mark.sequence} {view.mark.as_of}"
        inputs += f" {len(planned)} {max(planned)}" if planned else ""
        last = runs.latest(connection, stream.name, "forecast", runs.SUCCEEDED)
        same = {"issue": current and current.id, "inputs": inputs}
        if last and current and same.items() <= last.details.items():
            return same | {"idle": True}
        basis = basis_of(connection, view, version)
    if basis.model.horizon != stream.horizon:
        notes.append(
            f"Model version {version.version} has a horizon of {basis.model.horizon}, where the "
            f"settings ask for {stream.horizon}. A refit that goes live will have theirs."
        )
    forecast = replace(basis.model, overrides=(*planned.values(),)).forecast(
        basis.table, basis.origin
    )
    if forecast.frame.is_empty():
        raise InputError(f"No series can be forecast. {' '.join(forecast.notes)}")
    distribution, settings = pack(forecast.distribution), basis.model.settings
    with store.write(f"forecasts {stream.name}") as connection:
        if basis.refitted:
            models.replace_state(connection, version, pack(basis.model))
        issue = forecasts.publish(
            connection,
            stream.name,
            _with_means(forecast, settings),
            slot=slot,
            now=now,
            as_of=view.as_of,
            timezone=view.grid.timezone,
            model_version=version.version,
            notes=[*notes, *forecast.notes],
            distribution=distribution,
            sequence=view.mark.sequence,
            point=settings.point,
            cumulative=settings.cumulative,
            hierarchy=forecast.distribution.hierarchy,
        )
    # A slot that was published just before a crash keeps that forecast, whatever came since.
    is_stale = issue.slot == slot and issue.issued_at != now
    return {"issue": issue.id, "inputs": None if is_stale else inputs, "idle": issue.slot != slot}


def _with_means(forecast: "Forecast", settings: ModelSettings) -> pl.DataFrame:
    """Totals and scorecards need each period's mean, also where the table does not show it."""
    from robustcast.forecasting.output import long_frame

    made, hidden = forecast.distribution, {}
    if settings.point != "mean" or settings.cumulative:
        hidden["mean"] = made.mean
    if made.unadjusted is not None:
        hidden["model_mean"] = made.unadjusted
    return (
        forecast.frame.hstack(long_frame(made, hidden)[list(hidden)]) if hidden else forecast.frame
    )


def overrides_from(
    connection: Connection, stream: str, grid: Grid, origin: datetime
) -> dict[int, "Override"]:
    """Those in force for a forecast from an origin, by their number."""
    from robustcast.forecasting.totals.overrides import Override

    if not (found := overrides.in_force(connection, stream, origin)):
        return {}
    firsts = grid.periods(pl.Series([each.since for each in found])).tolist()
    lasts = grid.periods(pl.Series([each.until for each in found])).tolist()
    return {
        each.id: Override(each.series, first, last, each.how, each.value)
        for each, first, last in zip(found, firsts, lasts, strict=True)
    }


@contextmanager
def forecast_lock(store: Store, stream: StreamConfig, *, wait: bool) -> Iterator[None]:
    with store.lock(lock_name(stream.name, Job.FORECAST), wait=wait) as held:
        if not held:
            raise BusyError("A refit or a forecast is running. Nothing has changed: try again.")
        yield


def roll_back(
    store: Store, stream: StreamConfig, version: int | None, now: datetime, *, wait: bool = True
) -> ModelVersion:
    """Pin a version, and replace the forecast in force with one from it."""
    with forecast_lock(store, stream, wait=wait):
        with store.write(f"models {stream.name}") as connection:
            pinned = models.roll_back(connection, stream.name, version, now)
            # Refusing here undoes the pin.
            check_inputs(pinned, stream.columns.covariates)
            current = forecasts.latest(connection, stream.name)
        as_of = current.as_of if current else None
        publish(store, stream, now, now, as_of if as_of and as_of >= pinned.cutoff else None)
    return pinned


def basis_of(connection: Connection, view: View, version: ModelVersion) -> Basis:
    """The table has the columns that the version was fitted on, whatever has been added since."""
    (model, refitted), origin = load_model(connection, view, version), view.origin
    table = view.load(connection, model.reads_from(origin), origin + model.steps)
    return Basis(version, model, replace(table, columns=model.columns), origin, refitted)
