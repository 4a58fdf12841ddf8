"""Which series are learnt together, and which candidates compete for them."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from robustcast._utils.packing import subclass_named
from robustcast.forecasting.candidates.autoregression import Autoregression
from robustcast.forecasting.candidates.base import Candidate
from robustcast.forecasting.candidates.day_ahead import DayAhead
from robustcast.forecasting.candidates.external import External
from robustcast.forecasting.candidates.naive import Naive
from robustcast.forecasting.candidates.pretrained import Pretrained
from robustcast.forecasting.candidates.regression import Regression
from robustcast.forecasting.candidates.regressor import Given, Regressor
from robustcast.forecasting.candidates.smoothing import Smoothing
from robustcast.forecasting.candidates.sparse import DemandRates
from robustcast.forecasting.candidates.stable import StableCandidate
from robustcast.forecasting.data.kinds import Kind, kinds_of
from robustcast.forecasting.data.observations import Observations
from robustcast.forecasting.training.schedule import Epochs, Sampling
from robustcast.forecasting.tuning import DAY_AHEAD, KINDS, PRETRAINED, RECONCILING, SCHEDULE, TREES
from robustcast.tables.columns import Columns
from robustcast.tables.table import TARGET


@dataclass(frozen=True)
class Lineup:
    """What a cohort begins an epoch with."""

    series: tuple[str, ...]
    kind: Kind
    of_totals: bool
    sampling: Sampling
    is_small: bool
    """The stream is small enough for frequent and rich fits, and for long panels."""
    candidates: list[Candidate]
    """The stable model's is the first, and any guests are the last."""


def lineups(observations: Observations, epochs: Epochs, stop: int) -> list[Lineup]:
    """The series that have been active before the period `stop`, by kind. The largest is first."""
    rhythm, totals = epochs.rhythm, observations.hierarchy.totals
    judged = max(KINDS.blocks * rhythm.per_block * rhythm.has_weekdays, 2 * rhythm.per_season, 60)
    first = rhythm.edge(max(rhythm.block(stop) - epochs.window, epochs.first))
    recent = max(stop - max(judged, rhythm.per_year), first)
    # One that has long been silent, while its covariates go on, keeps its old values.
    lately = np.array([stop - rhythm.per_season]), np.array([stop])
    goes_on = {*np.array(observations.series, object)[observations.count(None, *lately)[0] > 0]}
    active = {*observations.active(recent, stop)} | (goes_on & {*observations.active(first, stop)})
    members, columns = [n for n in active if n not in totals], observations.table.columns
    sizes = Counter(total for name in members for total in observations.hierarchy.above(name))
    # A total's own history knows nothing of its members' plans.
    active -= {n for n in totals if columns.known or sizes[n] < RECONCILING.least_members}
    series = observations.by_content(active, first, stop)
    target = observations.window(series, first, stop).column(TARGET)[0]
    kinds = kinds_of(target, rhythm, judged)
    n_members = len(members)
    sampling, groups = Sampling.affordable(epochs, max(n_members, 1)), defaultdict(list)
    is_small = n_members * (stop - first) <= SCHEDULE.small_cells
    for name, kind in zip(series, kinds, strict=True):
        groups[name in totals, kind].append(name)
    found = []
    for (of_totals, kind), names in sorted(groups.items(), key=lambda g: (g[0][0], -len(g[1]))):
        count = -(-len(names) // SCHEDULE.cohort_size)
        # Cores come in twos, and an odd cohort would keep all but one waiting.
        count = max(1, count - count % 2)
        for some in (tuple(names[k::count]) for k in range(count)):
            cells = len(some) * (stop - first)
            chosen = _candidates(epochs, sampling, kind, len(some), cells, stop)
            chosen += _guests(epochs, sampling, len(some), columns)
            chosen.sort(key=lambda candidate: candidate.guest)
            found.append(Lineup(some, kind, of_totals, sampling, is_small, chosen))
    return found


def _candidates(
    epochs: Epochs, sampling: Sampling, kind: Kind, n_series: int, cells: int, start: int
) -> list[Candidate]:
    rhythm, method = epochs.rhythm, epochs.settings.method
    has_trees = cells >= TREES.least_cells if method == "auto" else method != "linear"
    chosen = [StableCandidate(), Regression(epochs.settings, sampling, start, has_trees)]
    if kind is Kind.SPARSE:
        return [*chosen, DemandRates()]
    if not rhythm.intraday:
        chosen.append(Smoothing())
    if rhythm.per_year >= 52:
        chosen.append(Autoregression())
    is_few = n_series <= DAY_AHEAD.most_series and cells <= SCHEDULE.small_cells
    if rhythm.per_block >= 24 and is_few:
        chosen.append(DayAhead(epochs.settings))
    return [*chosen, Naive()]


def _guests(epochs: Epochs, sampling: Sampling, n_series: int, columns: Columns) -> list[Candidate]:
    """Those that the user brings."""
    settings, chosen = epochs.settings, list[Candidate]()
    if columns.external:
        chosen.append(External(columns.external))
    if settings.pretrained:
        every = epochs.warm_up * epochs.rhythm.per_block // PRETRAINED.scored_origins
        stride = int(np.lcm.reduce([1, *(stride for *_, stride in sampling.bands[-1:])]))
        inputs = min(len(columns.inputs), PRETRAINED.most_inputs)
        sample = range(0, n_series, -(-n_series * (1 + inputs) // PRETRAINED.most_scored) or 1)
        chosen.append(
            Pretrained(settings.pretrained, stride * max(every // stride, 1), tuple(sample))
        )
    for name in settings.candidates:
        if isinstance(name, Given):
            chosen.append(Regressor(name, settings, sampling))
        else:
            chosen.append(subclass_named(Candidate, name.rpartition(":")[2])())
    return chosen
