"""Tables that are nearly right, which a generator that knows only the schema never reaches."""

import io
import json
import random
from datetime import timedelta

import polars as pl
import pytest

from tests.services.web.world import API, ORIGIN, PRICE

ODD_CELLS = [
    *(None, "", " ", "NA", "x" * 300, "\0", "\ud800", "=1+1", True, [], [1], {}, {"a": 1}),
    *(0, -1, 1e308, -1e308, 1e-320, 10**30, float("nan"), float("inf"), "1,5", "1e999"),
    *("0001-01-01", "9999-12-31T23:00", "2025-05-16T00:30", "2025-05-16T00:00+14:00", "24:00"),
]
ROUNDS = 60


def odd_body(chance):
    rows = [
        {
            "time": f"{ORIGIN + timedelta(hours=hour)}",
            "shop": "007",
            "sales": 9,
            PRICE: 2,
            "rain": 1,
        }
        for hour in range(chance.randint(1, 3))
    ]
    column, cell = chance.choice([*rows[0], "__time__", ""]), chance.choice(ODD_CELLS)
    for row in rows[: chance.choice([1, 3])]:
        row[column] = cell
    kind = chance.choice(["application/json", "text/csv", "application/vnd.apache.parquet"])
    if kind == "application/json":
        body = json.dumps(chance.choice([rows, rows, rows, rows[0], cell, [cell]])).encode()
    elif kind == "text/csv":
        lines = [rows[0], *(row.values() for row in rows)]
        body = "\n".join(",".join(map(str, line)) for line in lines).encode(errors="replace")
    else:
        frame = pl.DataFrame({"time": ORIGIN, "shop": "007", "sales": 9, "rain": 1})
        cell = cell if cell not in ("\ud800", 10**30, {}) else b"\xff"
        frame.with_columns(pl.Series(column, [cell])).write_parquet(file := io.BytesIO())
        body = file.getvalue()
    return body[: chance.randrange(len(body))] if chance.random() < 0.15 else body, kind


@pytest.mark.parametrize("route", ["observations", "what-if"])
def test_an_odd_table_is_taken_or_refused_and_never_crashes(route, client):
    chance, statuses = random.Random(0), set()
    for _ in range(ROUNDS):
        body, kind = odd_body(chance)
        response = client.post(f"{API}/{route}", content=body, headers={"Content-Type": kind})
        assert response.status_code in (200, 422), body
        statuses.add(response.status_code)
    assert statuses == {200, 422}
    for part in ("", "/series", "/timeline?series=007"):
        assert client.get(f"{API}{part}").status_code == 200
