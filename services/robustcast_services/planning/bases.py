"""The model and the data behind a forecast, with no more series than a question needs."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from robustcast._utils.errors import InputError
from robustcast.tables.table import SERIES, Table
from robustcast_services.config import StreamConfig
from robustcast_services.planning.memo import Memo
from robustcast_services.store import models, observations
from robustcast_services.store.forecasts import Issue
from robustcast_services.store.models import ModelVersion
from robustcast_services.store.observations import Mark
from robustcast_services.store.schema import to_utc
from robustcast_services.trainer.publish import Basis
from robustcast_services.trainer.versions import check_inputs, load_model
from robustcast_services.trainer.view import View, take_view

if TYPE_CHECKING:
    from robustcast.forecasting.model import Model

_MODELS: "Memo[tuple[Model, bool]]" = Memo(8)
_FEW_SERIES: Memo[Table] = Memo(4)


def issue_mark(connection: Connection, issue: Issue) -> Mark:
    """What had been stored and was known when a forecast was issued."""
    if issue.sequence is not None:
        return Mark(issue.sequence, issue.as_of and to_utc(issue.as_of))
    # The times at which values became known are all there is to go by.
    now = observations.mark(connection, issue.stream)
    return Mark(now.sequence, to_utc(issue.as_of or issue.issued_at))


def issued_bases(
    connection: Connection,
    stream: StreamConfig,
    issues: Sequence[Issue],
    series: Collection[str] | None = None,
) -> list[Basis]:
    """What each issue was made from, over the same periods. `series` are those in question."""
    view = take_view(connection, stream)
    if view is None:
        raise InputError(f"{stream.name!r} has no observations left to forecast from.")
    points = []
    for issue in issues:
        version = models.find(connection, stream.name, issue.model_version)
        if version is None:
            raise InputError(f"The model of forecast {issue.id} is no longer kept. Choose another.")
        points.append((version, view.grid.period_of(issue.origin), issue_mark(connection, issue)))
    return _bases(connection, view, points, series)


def live_basis(
    connection: Connection,
    stream: StreamConfig,
    series: Collection[str] | None = None,
    *,
    whole_window: bool = False,
) -> Basis | None:
    """The live model and the newest data. None until the stream has both.

    The data is what a forecast reads or, with `whole_window`, all that a fit would learn from.
    """
    view, live = take_view(connection, stream), models.live(connection, stream.name)
    if view is None or live is None:
        return None
    return _bases(connection, view, [(live.model, view.origin, view.mark)], series, whole_window)[0]


def _bases(
    connection: Connection,
    view: View,
    points: Sequence[tuple[ModelVersion, int, Mark]],
    series: Collection[str] | None,
    whole_window: bool = False,
) -> list[Basis]:
    from robustcast.forecasting.planning.narrowing import narrowed, series_read

    load = partial(observations.load_at, connection, view.stream)
    loaded = {version.version: _model(connection, view, version) for version, _, _ in points}
    whole = [(loaded[version.version][0], origin) for version, origin, _ in points]
    since = min(model.reads_from(origin) for model, origin in whole)
    if whole_window:
        windows = (each.epochs for each in whole[0][0].cohorts)
        since = min([since, *(whole[0][1] - e.window * e.rhythm.per_block for e in windows)])
    until = max(origin + model.steps for model, origin in whole)

    def tables(only: Collection[str] | None) -> list[Table]:
        if only is None:
            return [load(mark, since, until) for _, _, mark in points]
        # One series costs a pass over all segments. A horizon more lets the questions share it.
        model, origin = whole[-1]
        span = min(since, model.reads_from(origin) - model.steps), until
        stored = connection.engine, view.stream.name, view.mark, frozenset(only), span
        return [
            _FEW_SERIES.get((stored, version.digest, mark), partial(load, mark, *span, only))
            for version, _, mark in points
        ]

    only = None
    narrow = {key: narrowed(model, series or ()) for key, (model, _) in loaded.items() if series}
    if narrow and all(each is not loaded[key][0] for key, each in narrow.items()):
        stored = observations.list_series(connection, view.stream.name)[SERIES].to_list()
        only = {
            n for key, each in narrow.items() for n in series_read(loaded[key][0], each, stored)
        }
        loaded = {key: (narrow[key], refitted) for key, (_, refitted) in loaded.items()}
    bases = []
    for (version, origin, _), table in zip(points, tables(only), strict=True):
        model, refitted = loaded[version.version]
        bases.append(Basis(version, model, replace(table, columns=model.columns), origin, refitted))
    return bases


def _model(connection: Connection, view: View, version: ModelVersion) -> tuple["Model", bool]:
    check_inputs(version, view.stream.columns.covariates)
    return _MODELS.get(version.digest, lambda: load_model(connection, view, version))
