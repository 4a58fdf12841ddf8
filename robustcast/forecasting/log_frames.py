"""The fields of a forecast log, from a user's frame of actual values, forecasts and inputs."""

from typing import Any

import numpy as np
import polars as pl

from robustcast._utils.arrays import Floats
from robustcast._utils.errors import InputError
from robustcast.forecasting.data.faults import find_faults, input_role
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.tables.table import SERIES, TARGET, Table


def log_fields(table: Table, forecast: str) -> dict[str, Any]:
    """The table's column `forecast` is the forecast, and its other covariates are the inputs."""
    table, rhythm = table.latest(), Rhythm(table.grid)
    frame, periods = table.frame, table.periods()
    if frame[forecast].dtype == pl.String:
        raise InputError(f"The forecast {forecast!r} holds text. Name a column of numbers.")
    start, stop = int(periods.min()), int(periods.max()) + 1
    series = tuple(frame[SERIES].unique(maintain_order=True))
    rows = frame[SERIES].cast(pl.Enum(series)).to_physical().to_numpy()
    variables = tuple(name for name in table.columns.covariates if name != forecast)
    labels = {
        name: tuple(frame[name].drop_nulls().unique().sort())
        for name in variables
        if frame[name].dtype == pl.String
    }

    def dense(name: str) -> Floats:
        column = frame[name].cast(pl.Enum(labels[name])) if name in labels else frame[name]
        values = np.full((len(series), stop - start), np.nan)
        values[rows, periods - start] = column.to_physical().cast(pl.Float64).to_numpy()
        return values

    blocks = np.arange(rhythm.block(start), rhythm.block(stop - 1) + 2)
    edges = rhythm.edges(blocks).clip(start, stop)
    values = np.stack([dense(name) for name in (TARGET, *variables)])
    faults = np.zeros(values.shape, np.int8)
    for column, name in enumerate((TARGET, *variables)):
        role = input_role(True, rhythm) if column else "target"
        if name not in labels:
            faults[column] = find_faults(values[column], role, rhythm.per_block)
    return {
        "series": series,
        "variables": variables,
        "edges": edges,
        "actual": values[0],
        "forecast": dense(forecast),
        "inputs": values[1:],
        "labels": labels,
        "faults": faults,
        "grid": table.grid,
    }
