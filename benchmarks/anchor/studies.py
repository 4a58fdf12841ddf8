"""The published bike and air-pollution studies of anchor regression, redone.

    python -m benchmarks.anchor.studies bike|cities [--plots FOLDER]

Data: Bike Sharing (Fanaee-T and Gama, 2013) and PM2.5 of five Chinese cities (Liang et al., 2016),
both from the UCI Machine Learning Repository.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from benchmarks.places import DATA
from robustcast._utils.arrays import Floats
from robustcast.estimators.boosting import AnchorBoosting
from robustcast.estimators.cross_validation import AnchorRegressionCV
from robustcast.estimators.forest import AnchorForest
from robustcast.estimators.linear import AnchorRegression

BIKE_GAMMAS = [0, 0.5, 1, 2, 5, 10, 20]
BIKE_COLOURS = ["#2166ac", "#92c5de", "black", "#fdbb84", "#fc8d59", "#d7301f", "#7f0000"]
CITY_GAMMAS = [0, 0.1, 0.25, 0.5, 1, 2, 4, 10]
WEATHER = ["DEWP", "HUMI", "PRES", "TEMP", "Iws", "precipitation", "Iprec"]


def fold_ratios(X: Floats, y: Floats, day: Floats, quantiles: Floats) -> tuple[Floats, Floats]:
    """Quantiles of held-out daily MSE over least squares': fold by fold, and of all days pooled."""
    risks = AnchorRegressionCV(BIKE_GAMMAS, n_folds=5).fit(X, y, day).level_risks_
    by_fold = np.mean([np.quantile(f, quantiles, axis=0) for f in np.array_split(risks, 5)], axis=0)
    pooled = np.quantile(risks, quantiles, axis=0)
    plain = [BIKE_GAMMAS.index(1)]
    return by_fold / by_fold[:, plain], pooled / pooled[:, plain]


def bike() -> Figure:
    frame = pl.read_csv(DATA / "bike/hour.csv", try_parse_dates=True)
    rows = frame.select("temp", "atemp", "hum", "windspeed", pl.col("cnt").sqrt()).to_numpy()
    calendar = ["workingday", "weekday", "holiday"]
    quantiles = np.arange(1, 100) / 100
    figure = Figure(figsize=(10, 4), layout="constrained")
    studies = {"Adjusted for the calendar": calendar, "Also for the hour": [*calendar, "hr"]}
    for axes, (title, factors) in zip(
        figure.subplots(1, 2, sharey=True), studies.items(), strict=True
    ):
        dummies = frame.select(factors).to_dummies().to_numpy().astype(float)
        adjusted = rows - dummies @ np.linalg.lstsq(dummies, rows, rcond=1e-10)[0]
        by_fold, pooled = fold_ratios(
            adjusted[:, :-1], adjusted[:, -1], frame["dteday"].to_numpy(), quantiles
        )
        print(f"{title}: median, q90, q95, q99 by fold | pooled")
        for column, gamma in enumerate(BIKE_GAMMAS):
            shown = [
                " ".join(f"{r:.2f}" for r in t[[49, 89, 94, 98], column]) for t in (by_fold, pooled)
            ]
            print(f"  gamma {gamma:>4}: {' | '.join(shown)}")
            axes.plot(
                quantiles, by_fold[:, column], color=BIKE_COLOURS[column], label=f"γ = {gamma}"
            )
        axes.set(title=title, xlabel="Quantile of held-out daily MSE")
    figure.axes[0].set_ylabel("Ratio to least squares")
    figure.axes[1].legend(ncols=2, frameon=False)
    return figure


def read_cities() -> pl.DataFrame:
    frames = [
        pl.read_csv(path, null_values="NA", infer_schema_length=None).select(
            pl.col("PM_US Post", "season", "hour", *WEATHER).cast(pl.Float64),
            "cbwd",
            city=pl.lit(path.name.partition("PM")[0]),
        )
        for path in sorted((DATA / "pm25_five_cities").glob("*.csv"))
    ]
    # The rest of the missing values are written as -9999, -97 and 999990.
    return pl.concat(frames).drop_nulls().filter(pl.col("DEWP") > -90, pl.col("Iprec") < 9999)


def cities() -> Figure:
    frame = read_cities()
    city, y = frame["city"].to_numpy(), frame["PM_US Post"].to_numpy()
    X = frame.drop("city", "PM_US Post").to_dummies(["cbwd", "season"]).to_numpy()
    print(f"{len(y):,} rows")
    models = {
        "Linear": AnchorRegression(),
        "Random forest": AnchorForest(
            n_estimators=30,
            min_samples_leaf=10,
            max_features=1 / 3,
            max_samples=0.2,
            random_state=0,
        ),
        "Boosting": AnchorBoosting(),
    }
    names = np.unique(city)
    figure = Figure(figsize=(10, 4), layout="constrained")
    for axes, (title, model) in zip(
        figure.subplots(1, 3, sharey=True), models.items(), strict=True
    ):
        risks = np.zeros((len(names), len(CITY_GAMMAS)))
        for row, column in np.ndindex(risks.shape):
            test = city == names[row]
            model.set_params(gamma=CITY_GAMMAS[column]).fit(X[~test], y[~test], city[~test])
            risks[row, column] = np.mean((y[test] - model.predict(X[test])) ** 2)
        print(f"{title}: MSE at gamma 1, then its ratio at {CITY_GAMMAS}")
        for name, risk in zip([*names, "Mean MSE"], [*risks, risks.mean(axis=0)], strict=True):
            plain = risk[CITY_GAMMAS.index(1)]
            print(f"  {name:<10} {plain:6.0f}  {' '.join(f'{r:.3f}' for r in risk / plain)}")
            style = {"color": "black", "linewidth": 2.5} if name == "Mean MSE" else {}
            axes.plot([str(gamma) for gamma in CITY_GAMMAS], risk / plain, label=name, **style)
        axes.set(title=title, xlabel="γ")
    figure.axes[0].set_ylabel("MSE in the city left out, ratio to γ = 1")
    figure.axes[0].legend(ncols=2, frameon=False)
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Redo a published study of anchor regression.")
    parser.add_argument("study", choices=["bike", "cities"])
    parser.add_argument("--plots", type=Path, help="a folder to save the plot in")
    arguments = parser.parse_args()
    plot = bike() if arguments.study == "bike" else cities()
    if arguments.plots:
        arguments.plots.mkdir(parents=True, exist_ok=True)
        plot.savefig(arguments.plots / f"anchor-{arguments.study}.png", dpi=90)
