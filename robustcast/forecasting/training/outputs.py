"""What a cohort hands on for publishing."""

from dataclasses import dataclass

import numpy as np

from robustcast._utils.arrays import Integers
from robustcast.forecasting.combine.distribution import Distribution
from robustcast.forecasting.data.calendar.occasions import holiday_counts
from robustcast.forecasting.data.calendar.spans import covered
from robustcast.forecasting.data.faults import find_faults
from robustcast.forecasting.data.observations import Observations
from robustcast.forecasting.log import ForecastLog, join
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.totals.evidence import Forward
from robustcast.forecasting.training.replay import Replay

_CELLS_AT_ONCE = 100_000


@dataclass(frozen=True)
class Outputs:
    """A cohort's forecasts over one span of blocks."""

    issued: Distribution | None = None
    """Every step from each origin that was asked for."""
    watched: Distribution | None = None
    """Each period of the span, from its block's start."""
    log: ForecastLog | None = None
    """Of those periods, with `watched` still to be published and put in."""
    forward: Forward | None = None
    """Of the training rows, where the stream has totals."""

    @classmethod
    def end_to_end(cls, runs: list["Outputs"]) -> "Outputs":
        issued = [run.issued for run in runs if run.issued]
        watched = [run.watched for run in runs if run.watched]
        forward = [run.forward for run in runs if run.forward]
        return cls(
            Distribution.end_to_end(issued) if issued else None,
            Distribution.end_to_end(watched) if watched else None,
            join([run.log for run in runs if run.log]) if watched else None,
            Forward.end_to_end(forward) if forward else None,
        )


def forward_of(
    replay: Replay, count: int, observations: Observations, settings: ModelSettings
) -> Forward:
    """Of the first `count` rows. They are taken in runs, as each has many quantiles."""
    length = max(_CELLS_AT_ONCE // len(replay.panel.series), 1)
    runs = (slice(first, min(first + length, count)) for first in range(0, count, length))
    return Forward.end_to_end(
        [Forward.of(replay.distribution(r), observations, settings) for r in runs]
    )


def logged(replay: Replay, rows: slice, edges: Integers, settings: ModelSettings) -> Outputs:
    """`rows` are the periods between `edges`, each from its block's start."""
    panel, queries, structure = replay.panel, replay.queries[rows], replay.panel.structure
    watched, targets = replay.distribution(rows), queries.targets
    inputs = np.empty((len(panel.covariates), *watched.mean.shape))
    for position, covariate in enumerate(panel.covariates):
        inputs[position] = covariate.values[targets if covariate.known else queries.latest]
    closed, periods = replay.closed(queries), panel.periods[targets]
    # An excluded span has no targets, and must not pass for a feed that has stopped.
    planned = covered(settings.exclude + settings.events, panel.rhythm.grid, periods, panel.series)
    planned |= closed | structure.is_occasion[targets] | structure.absent[targets]
    if any(places := settings.places(panel.series)):
        planned |= holiday_counts(panel.calendar, places)[targets] > 0
    for encoding, lines in zip(structure.stable.basis.encodings, structure.lines, strict=True):
        if encoding.marks_days:
            planned |= (lines.values[0] > 0.5)[targets] & ~panel.calendar.weekend[targets, None]
    faults = find_faults(panel.observed.T, "target", panel.rhythm.per_block).T
    steady = replay.members[replay.names.index("regression"), rows]
    steady = panel.shifted(np.where(np.isnan(steady), replay.members[0, rows], steady), queries, -1)
    gamma = structure.stable.gamma
    log = ForecastLog(
        series=panel.series,
        variables=tuple(covariate.name for covariate in panel.covariates),
        edges=edges,
        actual=panel.observed[targets].T,
        forecast=watched.mean.T,
        inputs=inputs.swapaxes(1, 2),
        labels={each.name: each.labels for each in panel.covariates if each.labels is not None},
        steady=np.where(np.isnan(watched.mean), np.nan, steady * ~closed).T,
        planned=planned.T,
        faults=np.vstack([faults[None, targets], panel.input_faults[:, targets]]).swapaxes(1, 2),
        gamma=np.full(len(edges) - 1, gamma.value if gamma else 0.0),
        external={name: values[targets].T for name, values in panel.external.items()},
    )
    return Outputs(watched=watched, log=log)
