import pytest
from sqlalchemy import text

from robustcast._utils.errors import InputError
from robustcast.tables.table import SERIES, TARGET
from robustcast_services.ingestor.ingest import collect
from robustcast_services.ingestor.kinds import sql
from robustcast_services.ingestor.pull import SourceError
from tests.services.ingest.helpers import day, pull, seen


@pytest.fixture
def sell(store):
    """The store's own database doubles as the shop's."""
    with store.write() as connection:
        connection.exec_driver_sql("CREATE TABLE sales (sold timestamp, amount numeric(8, 2))")

    def insert(number, amount):
        rows = [{"at": f"{day(number):%F} {hour}:00:00", "n": amount} for hour in ("09", "17")]
        with store.write() as connection:
            connection.execute(text("INSERT INTO sales VALUES (:at, :n)"), rows)

    return insert


def test_a_query_is_asked_for_recent_periods(store, store_url, sell, make_stream, monkeypatch):
    monkeypatch.setenv("SHOP", store_url)
    monkeypatch.setattr(sql, "_ROWS_AT_ONCE", 7)
    query = "SELECT sold AS time, amount AS y FROM sales WHERE sold >= :since"
    source = {"kind": "sql", "url_env": "SHOP", "query": query, "lookback": 3}
    stream = make_stream(source, frequency="daily", repeats="sum")
    for number in range(1, 21):
        sell(number, 1 if number < 10 else 1.25)
    totals = {number: 2 if number < 10 else 2.5 for number in range(1, 21)}
    pull(store, stream, day(21))
    assert seen(store, stream) == totals
    for number in (2, 18, 21):
        sell(number, 5)
    pull(store, stream, day(22))
    assert seen(store, stream) == totals | {18: 12.5, 21: 10}
    pull(store, stream, day(28))
    assert seen(store, stream) == totals | {2: 12, 18: 12.5, 21: 10}


def test_a_query_cannot_change_its_database(store, store_url, sell, make_stream):
    sell(1, 1)
    query = "DELETE FROM sales RETURNING sold AS time, amount AS y"
    with pytest.raises(InputError, match="query failed"):
        collect(make_stream({"kind": "sql", "url": store_url, "query": query}))
    with store.read() as connection:
        assert connection.scalar(text("SELECT count(*) FROM sales")) == 2


def test_a_mistyped_database_is_not_created(sqlite_store, make_stream, tmp_path):
    source = {"kind": "sql", "url": "sqlite:///shpo.db", "query": "SELECT 1"}
    with pytest.raises(SourceError, match="could not be opened"):
        pull(sqlite_store, make_stream(source), day(1))
    assert not (tmp_path / "shpo.db").exists()


def test_a_password_stays_out_of_messages(make_stream):
    for url in ("nosuch://me:hunter2@127.0.0.1/shop", "me:hunter2 at home"):
        with pytest.raises(InputError, match="URL cannot be used") as raised:
            collect(make_stream({"kind": "sql", "url": url, "query": "SELECT 1"}))
        assert "hunter2" not in str(raised.value)


def test_a_key_in_place_of_its_variable_stays_out_of_messages(make_stream):
    with pytest.raises(InputError, match="Set the environment variable that the source names"):
        collect(make_stream({"kind": "sql", "url_env": "abcdef0123456789", "query": "SELECT 1"}))


def from_postgres(postgres, make_stream, select, rest="", **columns):
    """A query on n = 1 to 100, with a row for each day."""
    query = (
        f"SELECT date '2023-12-31' + n AS time, {select} FROM generate_series(1, 100) AS n {rest}"
    )
    source = {"kind": "sql", "url": postgres.new_database(), "query": query}
    return collect(make_stream(source, **columns)).frame


def test_numerics_of_any_scale_and_size_are_kept(postgres, make_stream, monkeypatch):
    monkeypatch.setattr(sql, "_ROWS_AT_ONCE", 30)
    select = "(n::numeric / 3) * (n::numeric * 1000 / 7) AS y, 10::numeric ^ (n / 4 - 5) AS x"
    frame = from_postgres(postgres, make_stream, select, past=["x"], decimal=",")
    numbers = range(1, 101)
    assert frame[TARGET].to_list() == pytest.approx([n * n * 1000 / 21 for n in numbers])
    assert frame["x"].to_list() == pytest.approx([10.0 ** (n // 4 - 5) for n in numbers])


def test_a_numeric_that_is_no_number_is_missing(postgres, make_stream):
    select = "CASE n WHEN 2 THEN 'NaN' WHEN 3 THEN 'Infinity' ELSE n::numeric END AS y"
    assert from_postgres(postgres, make_stream, select)[TARGET][:4].to_list() == [1, 4, 5, 6]


@pytest.mark.parametrize(
    ("key", "kind"),
    [
        ("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "uuid"),
        ("12345678901234567891", "numeric"),
        ("192.0.2.1", "inet"),
    ],
)
def test_a_key_of_any_type_names_its_series(postgres, make_stream, key, kind):
    select = f"""n AS y, '{key}'::{kind} AS shop, '{{"a":[1,"b"]}}'::jsonb AS unused"""
    frame = from_postgres(postgres, make_stream, select, series=["shop"])
    assert frame[SERIES].to_list() == [key] * 100


@pytest.mark.parametrize(
    "rest",
    [
        "WHERE date '2023-12-31' + n >= :since::date",
        "WHERE date '2023-12-31' + n >= :since -- it's :since, not :until",
        "WHERE ':since' LIKE ':s%' AND ' :ab::c' = ' ' || chr(58) || 'ab::c' /* :since */",
    ],
)
def test_only_since_itself_is_a_parameter(postgres, make_stream, rest):
    assert from_postgres(postgres, make_stream, "n AS y", rest).height == 100
