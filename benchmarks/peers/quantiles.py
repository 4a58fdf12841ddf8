"""Chronos-2, statsforecast and hierarchicalforecast, in their own environment: quantiles.py FOLDER.

FOLDER holds `data.parquet` (unique_id, ds as period numbers, y, and covariates) and `job.json`.
The forecasts go to `forecasts.parquet`, and the CPU time to standard output.
"""

import json
import sys
import time
from pathlib import Path

import pandas as pd

COLUMNS = ["lo_80", "forecast", "hi_80"]


def chronos(job):
    import torch
    from chronos import Chronos2Pipeline

    torch.set_num_threads(1)
    pipeline = Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")

    def forecast(past, ahead):
        names = [name for name in past.columns if name not in ("unique_id", "ds", "y")]
        futures, inputs, frames = dict(list(ahead.groupby("unique_id"))), [], []
        for key, rows in past.groupby("unique_id"):
            inputs.append({"target": rows.y.to_numpy("f4")})
            for kind, part in (("past", rows), ("future", futures[key])) * bool(names):
                inputs[-1][f"{kind}_covariates"] = {n: part[n].to_numpy("f4") for n in names}
            frames.append(futures[key][["unique_id", "ds"]].copy())
        quantiles, _ = pipeline.predict_quantiles(
            inputs, job["horizon"], [0.1, 0.5, 0.9], cross_learning=job["together"], batch_size=100
        )
        for frame, made in zip(frames, quantiles, strict=True):
            frame[COLUMNS] = made[0].numpy()
        return pd.concat(frames)

    return forecast


def statsforecast(job):
    from statsforecast import StatsForecast
    from statsforecast.models import MSTL, AutoETS, Naive

    season = job["season"]
    model = MSTL(season, alias="y") if season > 12 else AutoETS(season, alias="y")
    peer = StatsForecast([model], freq=1, fallback_model=Naive())

    def forecast(past, ahead):
        made = peer.forecast(job["horizon"], past[["unique_id", "ds", "y"]], level=[80])
        return made.rename(columns=dict(zip(["y-lo-80", "y", "y-hi-80"], COLUMNS, strict=True)))

    return forecast


def hierarchicalforecast(job):
    """AutoETS at every level. Each method of reconciling gives a column."""
    from hierarchicalforecast.core import HierarchicalReconciliation
    from hierarchicalforecast.methods import BottomUp, MinTrace
    from hierarchicalforecast.utils import aggregate
    from statsforecast import StatsForecast
    from statsforecast.models import AutoETS

    methods = [BottomUp(), *(MinTrace(m) for m in ("ols", "wls_struct", "wls_var", "mint_shrink"))]

    def forecast(past, ahead):
        labels = pd.DataFrame(job["labels"]).assign(all="total")
        past = past.merge(labels, on="unique_id").rename(columns={"unique_id": "series"})
        nested, groups = ["all", *job["hierarchy"]], job["groups"]
        spec = [nested[: depth + 1] for depth in range(len(nested))]
        spec += [*(["all", group] for group in groups), [*nested, *groups, "series"]]
        history, sums, tags = aggregate(past[[*spec[-1], "ds", "y"]], spec)
        levels = {name: path.split("/")[-1] for path, names in tags.items() for name in names}
        peer = StatsForecast([AutoETS(job["season"])], freq=1)
        base = peer.forecast(job["horizon"], history, fitted=True)
        made = HierarchicalReconciliation(methods).reconcile(
            Y_hat_df=base, Y_df=peer.forecast_fitted_values(), S_df=sums, tags=tags
        )
        ahead = ahead.merge(labels, on="unique_id").rename(columns={"unique_id": "series"})
        actual = aggregate(ahead[[*spec[-1], "ds", "y"]], spec)[0]
        return made.merge(actual, on=["unique_id", "ds"]).assign(
            level=lambda f: f.unique_id.map(levels)
        )

    return forecast


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    job = json.loads((folder / "job.json").read_text())
    data = pd.read_parquet(folder / "data.parquet")
    forecast = globals()[job["peer"]](job)
    began, frames = time.process_time(), []
    for origin in job["origins"]:
        past = data[data.ds.between(origin - job["context"], origin - 1)]
        ahead = data[data.ds.between(origin, origin + job["horizon"] - 1)]
        frames.append(forecast(past, ahead).assign(origin=origin))
    print(json.dumps({"cpu": time.process_time() - began}))
    pd.concat(frames).to_parquet(folder / "forecasts.parquet")
