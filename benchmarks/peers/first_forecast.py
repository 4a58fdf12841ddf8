"""The script that a user of mlforecast would write: first_forecast.py FILE DAILY|HOURLY OUT."""

import sys

import pandas as pd
from lightgbm import LGBMRegressor
from mlforecast import MLForecast
from mlforecast.lag_transforms import RollingMean

hourly = sys.argv[2] == "HOURLY"
day, frequency = (24, "h") if hourly else (1, "D")
rows = pd.read_csv(sys.argv[1], parse_dates=["dteday"])
rows["ds"] = rows["dteday"] + pd.to_timedelta(rows["hr"] if hourly else 0, "h")
rows = rows.set_index("ds")[["cnt"]].asfreq(frequency).ffill().reset_index().assign(unique_id=0)
model = MLForecast(
    LGBMRegressor(n_estimators=300, learning_rate=0.05, verbose=-1),
    freq=frequency,
    lags=[day, 2 * day, 7 * day, 14 * day],
    lag_transforms={day: [RollingMean(7 * day)]},
    date_features=["hour", "dayofweek"],
)
model.fit(rows, target_col="cnt").predict(24 if hourly else 14).to_csv(sys.argv[3])
