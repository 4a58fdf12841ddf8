"""The forecast log: forecasts, actual values and inputs. The monitor reads nothing else."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast._utils.errors import InputError
from robustcast.forecasting.data.faults import Fault as Fault
from robustcast.forecasting.log_frames import log_fields
from robustcast.tables.columns import Columns
from robustcast.tables.grid import Grid

_CELLS_PER_BATCH = 6_000_000
_BANDS = ("lo_80", "hi_80", "lo_95", "hi_95")
# The arrays whose last two axes are (series, period).
_CELLS = ("actual", "forecast", "inputs", "bounds", "steady", "planned", "faults")


@dataclass(frozen=True)
class ForecastLog:
    """Consecutive periods, each with a forecast that was made before its block began.

    Arrays are (series, period) in the user's units, unless noted. NaN is a value that has not
    arrived, or a period that was not forecast. Logs may overlap: after a late row or a revision, a
    later log holds those periods again. All fields after `inputs` are optional.
    """

    series: tuple[str, ...]
    variables: tuple[str, ...]
    """The names of the inputs."""
    edges: Integers
    """Grid periods: block `i` runs from `edges[i]` up to `edges[i + 1]`. The last block may still
    be open, and then ends early."""
    actual: Floats
    forecast: Floats
    """The mean that was, or would have been, published."""
    inputs: Floats
    """(variable, series, period), as the forecast read them: a past covariate has its last known
    value. A categorical input holds positions in its `labels`."""
    labels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The labels of each categorical input. They may differ from one log to the next."""
    bounds: Floats | None = None
    """(4, series, period): lo_80, hi_80, lo_95, hi_95."""
    steady: Floats | None = None
    """A long-memory forecast, which is slow to learn a break."""
    planned: Flags | None = None
    """A holiday, a declared event or an excluded span."""
    faults: NDArray[np.int8] | None = None
    """(1 + variable, series, period): the `Fault` of the target, then of each input. A mark may
    rest on its own value and earlier ones only, so that a backtest pages when the service would."""
    gamma: Floats | None = None
    """(block,): the gamma in force."""
    external: dict[str, Floats] = field(default_factory=dict)
    """Other people's forecasts, by name."""
    grid: Grid | None = None
    """What the periods mean, where the log was made from a frame."""
    totals: tuple[str, ...] = ()
    """The series that are sums of others. Figures of the whole stream leave them out."""

    @staticmethod
    def from_frame(
        frame: Any,
        *,
        time: str | Sequence[str],
        actual: str,
        forecast: str,
        series: str | Sequence[str] = (),
        inputs: str | Sequence[str] = (),
        timezone: str | None = None,
        grid: Grid | None = None,
    ) -> "ForecastLog":
        """The log of anyone's forecasts, from a polars or pandas frame with these columns.

        An input that holds text is categorical. The grid is inferred unless it is given. Faulty
        values are judged against the frame's own earlier rows.
        """
        from robustcast.tables.tidy import tidy

        time, series, inputs = (
            (n,) if isinstance(n, str) else tuple(n) for n in (time, series, inputs)
        )
        columns = Columns(time, actual, series, (forecast, *inputs), timezone=timezone)
        return ForecastLog(**log_fields(tidy(frame, columns, grid), forecast))

    def to_frame(self, grid: Grid) -> pl.DataFrame:
        """`series`, `time`, `forecast`, any bands and `actual`, where there is a forecast."""
        bands = {} if self.bounds is None else dict(zip(_BANDS, self.bounds, strict=True))
        rows, places = cells = np.nonzero(np.isfinite(self.forecast))
        values = {"forecast": self.forecast, **bands, "actual": self.actual}
        keys = {
            "series": pl.Series(self.series).gather(rows),
            "time": grid.times(self.start + places),
        }
        frame = pl.DataFrame(keys | {name: array[cells] for name, array in values.items()})
        return frame.fill_nan(None).sort("series", "time")

    @property
    def start(self) -> int:
        """The first period."""
        return int(self.edges[0])

    @property
    def stop(self) -> int:
        """The period after the last."""
        return int(self.edges[-1])

    def cut(self, start: int, stop: int) -> "ForecastLog":
        """The log of the periods from `start` up to `stop`, as far as it has them."""
        start = min(max(start, self.start), self.stop)
        stop = min(max(stop, start), self.stop)
        edges = np.unique(self.edges.clip(start, stop))
        periods = slice(start - self.start, stop - self.start)
        cells = _combined([self], lambda arrays: arrays[0][..., periods])
        return replace(self, edges=edges, gamma=self._gamma_at(edges[:-1]), **cells)

    def padded(self, series: tuple[str, ...], stop: int) -> "ForecastLog":
        """The log with empty rows for any of `series` that it lacks, and in its last block."""
        if stop <= self.stop and set(series) <= set(self.series):
            return self
        nothing = replace(self.cut(stop, stop), edges=np.array([max(stop, self.stop)]))
        whole = join([self, nothing], self.series + series)
        return replace(whole, edges=np.r_[self.edges[:-1], whole.stop], gamma=self.gamma)

    def in_batches(self, cells: int = _CELLS_PER_BATCH) -> Iterator["ForecastLog"]:
        """The same log as runs of whole blocks, each holding about `cells` numbers at most."""
        arrays = [getattr(self, name) for name in _CELLS] + list(self.external.values())
        size, blocks = sum(np.size(array) for array in arrays), len(self.edges) - 1
        cuts = np.linspace(0, blocks, min(blocks, 1 + size // cells) + 1).astype(int)
        for start, stop in pairwise(self.edges[cuts].tolist()):
            yield self.cut(start, stop)

    def watching(self, name: str) -> "ForecastLog":
        """The log with an external forecast in place of ours, and without our diagnostics."""
        if name not in self.external:
            raise InputError(f"There is no external forecast named {name!r}. Add it to --external.")
        return replace(
            self, forecast=self.external[name], bounds=None, steady=None, gamma=None, external={}
        )

    def relabelled(self, labels: dict[str, tuple[str, ...]]) -> "ForecastLog":
        """The log with its categories coded by `labels`, extended by any labels that they lack."""
        merged = labels | {
            name: tuple(dict.fromkeys(labels.get(name, ()) + own))
            for name, own in self.labels.items()
        }
        inputs = self.inputs
        for name, own in self.labels.items():
            if own != merged[name][: len(own)]:
                inputs, column = inputs.copy(), self.variables.index(name)
                places = {label: place for place, label in enumerate(merged[name])}
                codes = np.array([*(places[label] for label in own), np.nan])
                inputs[column] = codes[np.nan_to_num(inputs[column], nan=-1).astype(int)]
        return replace(self, inputs=inputs, labels=merged)

    def _gamma_at(self, periods: Integers) -> Floats | None:
        if self.gamma is None:
            return None
        padded = np.pad(self.gamma.astype(float), 1, constant_values=np.nan)
        return padded[np.searchsorted(self.edges, periods, "right")]


def join(logs: Sequence[ForecastLog], series: tuple[str, ...] = ()) -> ForecastLog:
    """Logs of the same variables, side by side or end to end, as one.

    Where two logs hold the same series and period, the later in `logs` stands. `series` come first
    in the result, in that order, whether or not any log has them.
    """
    series = tuple(dict.fromkeys(series + tuple(name for log in logs for name in log.series)))
    if len(logs) == 1 and logs[0].series == series:
        return logs[0]
    logs, labels = list(logs), logs[0].labels
    for position, log in enumerate(logs):
        logs[position] = log.relabelled(labels)
        labels = logs[position].labels
    edges = np.unique(np.concatenate([log.edges for log in logs]))
    places = {name: place for place, name in enumerate(series)}
    rows = [
        slice(len(log.series))
        if log.series == series[: len(log.series)]
        else np.array([places[name] for name in log.series])
        for log in logs
    ]

    def overlaid(arrays: list[Any]) -> NDArray[Any]:
        like = next(array for array in arrays if array is not None)
        shape = (*like.shape[:-2], len(series), edges[-1] - edges[0])
        whole = np.full(shape, np.nan if like.dtype.kind == "f" else 0, like.dtype)
        for log, own, array in zip(logs, rows, arrays, strict=True):
            if array is not None:
                whole[..., own, log.start - edges[0] : log.stop - edges[0]] = array
        return whole

    gamma = None
    for log in logs:
        if (own := log._gamma_at(edges[:-1])) is not None:
            gamma = own if gamma is None else np.where(np.isnan(gamma), own, gamma)
    cells = _combined(logs, overlaid)
    return replace(logs[-1], series=series, edges=edges, gamma=gamma, **cells)


def _combined(
    logs: Sequence[ForecastLog], combine: Callable[[list[Any]], NDArray[Any]]
) -> dict[str, Any]:
    """Each (series, period) field that any log has, made by `combine` from the logs' own."""
    fields = {name: [getattr(log, name) for log in logs] for name in _CELLS}
    names = dict.fromkeys(name for log in logs for name in log.external)
    return {
        name: combine(arrays)
        for name, arrays in fields.items()
        if any(array is not None for array in arrays)
    } | {"external": {name: combine([log.external.get(name) for log in logs]) for name in names}}
