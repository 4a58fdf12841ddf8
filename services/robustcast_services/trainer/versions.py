"""Stored model versions as models. One of an earlier format is fitted again, up to its cutoff."""

from dataclasses import replace
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from robustcast._utils.errors import InputError
from robustcast._utils.packing import OutdatedStateError, unpack, unpack_field
from robustcast.forecasting.settings import ModelSettings
from robustcast.tables.columns import Columns
from robustcast_services.store import models
from robustcast_services.store.models import ModelVersion
from robustcast_services.trainer.view import View

if TYPE_CHECKING:
    from robustcast.forecasting.model import Model


def load_model(connection: Connection, view: View, version: ModelVersion) -> tuple["Model", bool]:
    """The model, and whether it had to be fitted again. Its caller should then store it."""
    from robustcast.forecasting.candidates.pretrained import why_unusable
    from robustcast.forecasting.learner import Learner
    from robustcast.forecasting.model import Model

    check_inputs(version, view.stream.columns.covariates)
    state = models.state(connection, version)
    try:
        model = unpack(Model, state)
    except OutdatedStateError:
        columns = _columns(state, view.stream.columns, version)
        horizon, settings = (
            unpack_field(int, state, "horizon"),
            unpack_field(ModelSettings, state, "settings"),
        )
        learner, cutoff = (
            Learner(view.grid, columns, horizon, settings, view.start),
            view.grid.period_of(version.cutoff),
        )
        table = replace(view.load(connection, learner.reads_from(cutoff), cutoff), columns=columns)
        return learner.fit(table, cutoff).model(), True
    if model.settings.pretrained and why_unusable(model.settings.pretrained):
        model = model.without_pretrained()  # The cycle opens an incident for it.
    return model, False


def _columns(state: bytes, present: Columns, version: ModelVersion) -> Columns:
    """The roles that an outdated model was fitted with, as far as the stream still has them."""
    try:
        return unpack_field(Columns, state, "columns").only(present.covariates)
    except KeyError:  # Release 0.1.0 had covariates alone, and named them beside the model.
        known, past = tuple(version.known), tuple(version.past)
        labels = tuple(name for name in present.categorical if name in known + past)
        return replace(present.only(()), known=known, past=past, categorical=labels)


def check_inputs(version: ModelVersion, present: tuple[str, ...]) -> None:
    if dropped := {*version.known, *version.past} - {*present}:
        raise InputError(
            f"Model version {version.version} of {version.stream!r} reads {min(dropped)!r}, which "
            "the stream no longer has. Put the column back, or let another version go live."
        )
