"""Run the guides on the real data, and rewrite their printed output and their pictures.

    python -m docs.refresh_guides [NAME...]

A command keeps as many lines of its output as the page shows. A Python example's output goes in the
text block after it.
"""

import os
import re
import shutil
import subprocess
import sys
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parent
DATA = DOCS.parents[1] / "shared/data"
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ |```).*\n)*)", re.MULTILINE)
"""A console example: the command, and the output that is shown."""
PYTHON = re.compile(r"```python\n(.*?)```\n\n```text\n.*?```", re.DOTALL)

# Each guide's picture: the series, the first day and the day after the last, and the unit.
GUIDES = {
    "retail": ("total", date(2016, 3, 28), date(2016, 4, 25), "units sold"),
    "energy": ("price", date(2018, 12, 10), date(2018, 12, 17), "euros a MWh"),
    "economy": ("UNRATE", date(2018, 1, 1), date(2025, 9, 1), "per cent"),
    "new-station": ("Tiantan", date(2017, 2, 13), date(2017, 2, 27), "NO₂, µg/m³"),
}


def write_files(folder: Path) -> None:
    """The data under the names that the guides use."""
    sales = pl.read_parquet(DATA / "contests/m5_a.parquet")
    names = {"series": "item", "time": "day", "y": "sold"}
    sales = sales.rename(lambda name: names.get(name, name.removeprefix("x_")))
    sales.write_parquet(folder / "sales.parquet")
    market = pl.read_parquet(DATA / "contests/epf_np.parquet")
    market = market.select("time", price="y", load="x_forecast_1", wind="x_forecast_2")
    market.write_csv(folder / "nordpool.csv")
    shutil.copy(DATA / "fred_md/fred_md_2025-09.csv", folder / "fred-md.csv")
    growth = pl.read_csv(DATA / "us_gdp/growth.csv").filter(pl.col("date") < "2019-12")
    growth.write_csv(folder / "gdp.csv")
    (folder / "vintages").mkdir()
    for file in DATA.glob("fred_md/fred_md_*.csv"):
        shutil.copy(file, folder / "vintages" / file.name.removeprefix("fred_md_"))
    shutil.copy(DATA / "beijing_stations/stations.parquet", folder)


def draw(name: str, tested: Path) -> None:
    series, start, stop, unit = GUIDES[name]
    rows = pl.read_csv(tested, try_parse_dates=True, infer_schema_length=None).sort("time")
    rows = rows.filter(pl.col("time").is_between(start, stop, "left"), series=series)
    figure = Figure(figsize=(7.5, 2.6), layout="constrained")
    axes, times = figure.subplots(), rows["time"]
    axes.fill_between(times, rows["lo_80"], rows["hi_80"], color="#d2dff6", label="80% band")
    axes.plot(times, rows["forecast"], color="#1d5fd1", label="forecast")
    axes.plot(times, rows["actual"], color="#1c2430", lw=0.9, label="actual")
    axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    axes.set_ylabel(unit)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    figure.savefig(DOCS / f"images/{name}.png", dpi=100)


def refresh(name: str, folder: Path) -> None:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def printed(*command: str) -> list[str]:
        output = subprocess.check_output(
            command, cwd=folder, env=os.environ | {"PATH": path}, text=True
        )
        return [f"{line.rstrip()}\n" for line in output.splitlines()]

    def console(found: re.Match[str]) -> str:
        return f"$ {found[1]}\n" + "".join(printed("sh", "-c", found[1])[: found[2].count("\n")])

    def python(found: re.Match[str]) -> str:
        output = "".join(printed(sys.executable, "-c", found[1]))
        return f"```python\n{found[1]}```\n\n```text\n{output}```"

    page = DOCS / f"guides/{name}.md"
    text = PYTHON.sub(python, COMMAND.sub(console, page.read_text(encoding="utf-8")))
    page.write_text(text, encoding="utf-8")
    draw(name, folder / "tested.csv")


if __name__ == "__main__":
    for guide in sys.argv[1:] or GUIDES:
        with TemporaryDirectory() as scratch:
            write_files(Path(scratch))
            refresh(guide, Path(scratch))
