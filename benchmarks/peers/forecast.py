"""mlforecast and statsforecast, run in their own environment: forecast.py FOLDER.

FOLDER holds `data.parquet` (unique_id, ds, y and covariates on a full grid, `ds` as period numbers)
and `job.json`. The forecasts go to `forecasts.parquet`, and the timings to standard output.
"""

import json
import sys
import time
from pathlib import Path

import pandas as pd


def lightgbm(data, job):
    from lightgbm import LGBMRegressor
    from mlforecast import MLForecast
    from mlforecast.lag_transforms import RollingMean
    from mlforecast.target_transforms import Differences, LocalStandardScaler

    transforms = [Differences([1])] if job.get("differences") else []
    transforms += [LocalStandardScaler()] if job.get("scale") else []
    model = MLForecast(
        LGBMRegressor(verbose=-1, n_jobs=job["threads"], **job["trees"]),
        freq=1,
        lags=job["lags"],
        lag_transforms={job["lags"][0]: [RollingMean(size) for size in job["means"]]},
        target_transforms=transforms or None,
        num_threads=job["threads"],
    )
    exogenous = data.drop(columns="y")
    horizon, forecasts, fitted_at, seen = job["horizon"], [], None, None
    for origin in job["origins"]:
        if fitted_at is None or origin - fitted_at >= job["refit"]:
            model.fit(data[data.ds < origin], static_features=[])
            fitted_at = origin
        else:
            model.update(data[(data.ds >= seen) & (data.ds < origin)])
        seen = origin
        future = exogenous[(exogenous.ds >= origin) & (exogenous.ds < origin + horizon)]
        forecast = model.predict(horizon, X_df=future)
        forecasts.append(
            forecast.rename(columns={"LGBMRegressor": "forecast"}).assign(origin=origin)
        )
    return pd.concat(forecasts).assign(forecast=lambda frame: frame.forecast.clip(lower=0))


def ets(data, job):
    from statsforecast import StatsForecast
    from statsforecast.models import AutoETS

    model = StatsForecast([AutoETS(season_length=job["season"])], freq=1, n_jobs=job["threads"])
    return pd.concat(
        model.forecast(job["horizon"], data.loc[data.ds < origin, ["unique_id", "ds", "y"]])
        .rename(columns={"AutoETS": "forecast"})
        .assign(origin=origin)
        for origin in job["origins"]
    )


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    job = json.loads((folder / "job.json").read_text())
    data = pd.read_parquet(folder / "data.parquet")
    # Imports are not the peer's work, so they come before the clock starts.
    __import__({"lightgbm": "mlforecast", "ets": "statsforecast.models"}[job["peer"]])
    __import__("lightgbm")
    cpu, wall = time.process_time(), time.perf_counter()
    forecasts = {"lightgbm": lightgbm, "ets": ets}[job["peer"]](data, job)
    print(json.dumps({"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall}))
    forecasts.to_parquet(folder / "forecasts.parquet")
