import gzip
import os
import subprocess
import sys
import zipfile

import polars as pl
import pytest
import xlsxwriter

READER = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
from robustcast._utils.errors import InputError
from robustcast.tables.columns import Columns
from robustcast.tables.read import read_table
for path in sys.argv[1:]:
    try:
        read_table(path, Columns("t", "y", "s", gaps="zero"))
    except InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_input_past_a_limit_is_refused_under_a_memory_cap(tmp_path):
    rows = b"t,s,y\n" * 2**20
    (tmp_path / "a.gz").write_bytes(gzip.compress(rows) * 400)
    with zipfile.ZipFile(tmp_path / "b.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("b.csv", rows * 12)
    with (tmp_path / "c.csv").open("wb") as sparse:
        sparse.truncate(2**31)
    (tmp_path / "d.csv").write_text("t,s,y" + ",x" * 20_000 + "\n2001,a,1\n")
    pl.DataFrame({"t": 2001, "s": range(100_001), "y": 1}).write_parquet(tmp_path / "e.parquet")
    minutes = [f"{year}-01-01 00:0{i},a,1\n" for year in (1924, 2024) for i in range(9)]
    (tmp_path / "f.csv").write_text("t,s,y\n" + "".join(minutes))
    panel = [f"{2020 + s % 5}-01-01 00:0{i},{s},1\n" for s in range(100) for i in range(2)]
    (tmp_path / "g.csv").write_text("t,s,y\n" + "".join(panel))
    with xlsxwriter.Workbook(tmp_path / "h.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, "tsy")
        sheet.write(1_000_000, 16_000, "stray")
    (tmp_path / "i.gz").write_bytes(gzip.compress(b"t,s,y\n" + b"\n" * 60_000_000))

    paths = sorted(tmp_path.iterdir())
    command = [sys.executable, "-c", READER, *paths]
    settings = os.environ | {"POLARS_MAX_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}
    messages = subprocess.check_output(command, text=True, env=settings).splitlines()
    reasons = ["unpacks to", "unpacks to", "bytes;", "columns;", "series;", "periods from"]
    reasons += ["series-periods;", "cells on a sheet;", "rows;"]
    for path, reason, message in zip(paths, reasons, messages, strict=True):
        assert path.name in message
        assert reason in message
