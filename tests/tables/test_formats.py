import gzip
import io
import random
import zipfile
from contextlib import suppress
from datetime import date, datetime, time, timedelta

import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from robustcast._utils.errors import InputError
from robustcast.tables.columns import Columns
from robustcast.tables.io.raw import EmptyTableError
from robustcast.tables.read import read_frame
from robustcast.tables.table import SERIES, TARGET, TIME
from robustcast.tables.tidy import tidy

ROLES = {"series": "shop", "known": ("temp", "sky")}
HEADER = ["t", "shop", "temp", "sky", "y"]
ROWS = [
    [date(2024, 1, 10 + day), shop, day - 2.5, ["clear", "très gris"][day % 2], 1000.25 + day]
    for shop in ("007", "NA", "Zürich")
    for day in range(6)
]
FRAME = pl.DataFrame(ROWS, HEADER, orient="row")
EXPECTED = [(shop, datetime.combine(t, time()), y, temp, sky) for t, shop, temp, sky, y in ROWS]
CSV = FRAME.write_csv()
HEAD, BODY = CSV.split("\n", 1)
EUROPEAN = CSV.replace(",", ";").replace(".", ",")


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def parquet(frame):
    buffer = io.BytesIO()
    frame.write_parquet(buffer)
    return buffer.getvalue()


def workbook(**sheets):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "dd/mm/yyyy hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
    return buffer.getvalue()


SAVED = {
    "plain": CSV,
    "tabs": CSV.replace(",", "\t"),
    "pipes": CSV.replace(",", "|"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace(";100", ";1.00"),
    "thousands spaces": EUROPEAN.replace(";100", ";1\u202f00"),
    "thousands commas": CSV.replace(",100", ',"$1,00').replace("25\n", '25"\n'),
    "accountants": CSV.replace("-2.5", "(2.5)").replace("-1.5", "1.5-").replace("-0.5", "−0.5"),
    "windows": CSV.replace("\n", "\r\n").encode("cp1252"),
    "latin-1": EUROPEAN.encode("latin-1"),
    "byte-order mark": CSV.encode("utf-8-sig"),
    "utf-16": CSV.replace(",", "\t").encode("utf-16"),
    "old mac": CSV.replace("\n", "\r"),
    "decomposed accent": CSV.replace("ü", "u\u0308", 1),
    "one name in lower case": CSV.replace("Zürich", "zürich", 1),
    "title": f'Sales, by shop\n"Exported\ntoday"\n\n{CSV}',
    "sep line": f"sep=;\n{EUROPEAN}",
    "group headings": f"Keys,,Weather,,Sales\n{CSV}",
    "units": f"{HEAD}\n,,°C,,EUR\n{BODY}",
    "totals and notes": f"{CSV}Total,,,,18049.5\n\nSource: till 2024\n",
    "empty rows": f"{HEAD}\n,,,,\n\n  \n{BODY},,,,\n\n",
    "empty columns": CSV.replace(",", ",,").replace("\n", ",\n"),
    "separator after the data only": f"{HEAD}\n" + BODY.replace("\n", ",\n"),
    "upper-case header": f"{HEAD.upper()} \n{BODY}",
    "joined exports": CSV + CSV,
    "spaces and quotes": FRAME.write_csv(quote_style="always").replace('","', '", "'),
    "stray quote": f"{HEAD},note\n" + BODY.replace("\n", ',5" pipe\n'),
    "line break in a cell": f"{HEAD},note\n" + BODY.replace("\n", ',"a\nb"\n'),
    "cut off": f"{CSV}2024-01-16,007,3",
    "gzip": gzip.compress(CSV.encode()),
    "zip": zipped(**{"a.csv": CSV, "Readme.txt": "words", "__MACOSX/._a.csv": "x"}),
    "parquet": parquet(FRAME),
    "parquet categories": parquet(FRAME.with_columns(pl.col(pl.String).cast(pl.Categorical))),
    "json lines": FRAME.write_ndjson(),
    "json lines from Python": FRAME.write_ndjson().replace("}", ', "other": NaN}'),
    "json array": FRAME.write_json(),
    "xlsx": workbook(data=[HEADER, *ROWS]),
    "xlsx dressed up": workbook(
        about=[["Notes", "on"], ["this", "file"]],
        data=[[], ["Sales"], [], HEADER, ["day", "", "°C"], *ROWS, ["Total", "", "", "", 5]],
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_table(load, form):
    assert load(SAVED[form], **ROLES).frame.rows() == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("t,sales\n2024-01-01,1\n", r"no column 'y' \(--target\).*'t' and 'sales'"),
        ("t,y\n2024-01-01,1\n\n2024-01-02,many\n", "line 4, column 'y': 'many' is not a number"),
        ('t,y,n\n2024-01-01,1,"a\nb"\n2024-01-02,x,c\n', "line 4, column 'y'"),
        ("t,y,n\n2024-01-01,1,a\n2024-01-02,1,200,b\n", "line 3: there are 4 fields"),
        ('t,y\n2024-01-01,1\n2024-01-02,"2\n2024-01-03,3\n', "line 3: the row cannot be read"),
        ("t,y,y\n2024-01-01,1,2\n", "columns 2 and 3 are both called 'y'"),
        ("t,y\n2024-01-01,1\n,2\n2024-01-03,3\n", "line 3, column 't': an empty cell"),
        ("t,y\n2024-13-01,1\n2024-01-02,2\n2024-01-03,3\n", "line 2, column 't'"),
        ("t,y\n2024-01-01,12\n2024-01-02,no\n", "'no' is not a number"),
        ("t,y\n2024-01-01,\n2024-01-02,NA\n", "no value in 'y'"),
        ("t;y\n2024-01-01;1.234\n2024-01-02;987\n", "line 2.*--decimal"),
        ('{"t": "2024-01-01", "y": 1}\n{"t": \n', "line 2: this is not JSON"),
        ('{"t": "2024-01-01", "y": [1]}\n', "holds lists"),
        (pd.DataFrame({"t": [pd.Period("2024-01")], "y": 1}).to_parquet(), "one number, date"),
        (parquet(pl.DataFrame({"t": [float("nan")], "y": 1})), "row 1, column 't'"),
        ("t,y\n2001,1\n2002,1e308\n", "line 3.*beyond.*--missing"),
        ("<!DOCTYPE html><p>Sign in", "web page"),
        (gzip.compress(CSV.encode())[:-20], "damaged or cut off"),
        (parquet(FRAME)[:-20], "damaged or cut off"),
        (zipped(**{"a.pdf": "x"}), "holds no CSV"),
        (workbook(a=[HEADER, *ROWS], b=[HEADER, *ROWS]), "'a' and 'b'.*--sheet"),
        (workbook(a=[[], HEADER, ROWS[0], [*ROWS[1][:4], "x"]]), "row 4, column 'y'"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_bad_input_is_refused_with_its_place(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)


@pytest.mark.parametrize(
    "content",
    [b"", b" \r\n", b"\xef\xbb\xbf", b"t,y", b"t,y\n,\n", b"[]", workbook(a=[["t", "y"]])],
)
def test_an_empty_export_is_told_apart(load, content):
    with pytest.raises(EmptyTableError):
        load(content)


def test_damaged_files_are_read_or_refused_but_never_crash(load):
    choose = random.Random(0)
    for form in ("plain", "thousands points", "json lines", "gzip", "zip", "parquet", "xlsx"):
        clean = SAVED[form].encode() if isinstance(SAVED[form], str) else SAVED[form]
        for _ in range(25):
            at = choose.randrange(len(clean))
            junk = bytes(choose.choices(b'",;\n\r\x00\xff 9-', k=choose.randrange(3)))
            with suppress(InputError):
                table = load(
                    clean[:at] + junk + clean[at + choose.choice([0, 1, 5, 999]) :], **ROLES
                )
                assert not table.frame.select(SERIES, TIME).is_duplicated().any()


@pytest.mark.parametrize(
    ("cells", "settings", "values"),
    [
        (["1.234", "987"], {"decimal": ","}, [1234, 987]),
        (["1.234", "987"], {"decimal": "."}, [1.234, 987]),
        (["1.234", "1.234.567"], {}, [1234, 1234567]),
        (["1,234", "0,5"], {}, [1.234, 0.5]),
        (["1'234.5", "1,23,456.5"], {}, [1234.5, 123456.5]),
        (["12%", "1e3"], {}, [12, 1000]),
        (["TRUE", "false"], {}, [1, 0]),
        (["inf", "#DIV/0!", ".", "nan", "1"], {}, [None, None, None, None, 1]),
        (["-9999.0", "closed", "0"], {"missing": ["-9999", "Closed", "x=0"]}, [None, None, 0]),
        (["9.97e36", "1"], {"missing": ["9.97e36"]}, [None, 1]),
        (["0", "1"], {"missing": ["y=0"]}, [None, 1]),
    ],
)
def test_numbers(load, cells, settings, values):
    text = "t;y\n" + "".join(f"{2001 + year};{cell}\n" for year, cell in enumerate(cells))
    assert load(text, **settings).frame[TARGET].to_list() == values


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("start", ["", "# notes\n", "€\n", '"Été"\n', "\n", "°\n"])
def test_text_thick_with_accents_is_decoded(load, encoding, start):
    name = "Nuë Növö-Noçmöbä €"
    text = start + "t,s,y\n" + "".join(f"{2000 + year},{name},1\n" for year in range(50))
    assert set(load(text.encode(encoding), series="s").frame[SERIES]) == {name}


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Łódź", "windows-1250"), ("Казань", "KOI8-R"), ("東京", "shift-jis"), ("北京", "gbk")],
)
def test_other_legacy_encodings_are_named(load, name, encoding):
    text = f"t,s,y\n2001,{name},1\n2002,{name},2\n"
    assert "--encoding" in load(text.encode(encoding), series="s").notes[0]
    with pytest.raises(InputError, match="--encoding"):
        load(text.replace("s", name).encode(encoding), series=name)
    for content in (text.encode(encoding), text.encode(), text.encode("utf-16")):
        table = load(content, series="s", encoding=encoding)
        assert (set(table.frame[SERIES]), table.notes) == ({name}, ())


@pytest.mark.parametrize("encoding", ["klingon", "hex", "ascii"])
def test_a_wrong_encoding_is_refused(load, encoding):
    with pytest.raises(InputError, match="encoding"):
        load(CSV.encode("cp1252"), encoding=encoding)


@pytest.mark.parametrize("zone", ["+05:30", "-09:30", "+05:45", "+02:00"])
def test_parquet_with_a_fixed_offset(load, capfd, zone):
    import pyarrow as pa
    import pyarrow.parquet as pq

    days = [datetime.fromisoformat(f"2024-01-0{day}T00:00{zone}") for day in range(1, 6)]
    saved = io.BytesIO()
    pq.write_table(pa.table({"t": pa.array(days, pa.timestamp("ms", zone)), "y": range(5)}), saved)
    table = load(saved.getvalue())
    assert [time.isoformat() for time in table.frame[TIME]] == [day.isoformat() for day in days]
    assert (table.grid.name, capfd.readouterr().err) == ("daily", "")


def test_another_column_settles_the_decimal_mark(load):
    assert load("t;x;y\n2001;0,5;1.234\n2002;1;5\n").frame[TARGET][0] == 1234


def test_a_stray_word_does_not_turn_numbers_into_labels(load):
    text = "t,x,y\n2001,1,1\n2002,2,1\n2003,two,1\n"
    with pytest.raises(InputError, match=r"line 4, column 'x'.*--categorical"):
        load(text, known="x")
    assert load(text, known="x", categorical="x").frame["x"].to_list() == ["1", "2", "two"]


def test_a_workbook_with_dates_and_clock_times_apart(load):
    rows = [[date(2024, 3, 1), time(hour), hour] for hour in range(4)]
    table = load(workbook(a=[["d", "h", "y"], *rows]), time=("d", "h"))
    assert table.frame[TIME].to_list() == [datetime(2024, 3, 1, hour) for hour in range(4)]


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_parquet_precision_does_not_matter(load, unit):
    times = pd.date_range("2024-05-01", periods=5, freq="15min").as_unit(unit)
    table = load(pd.DataFrame({"t": times, "y": range(5)}).to_parquet())
    start = datetime(2024, 5, 1)
    assert table.frame[TIME].to_list() == [start + timedelta(minutes=15 * i) for i in range(5)]


def test_frames_give_what_files_give():
    columns = Columns("t", "y", **ROLES)
    frame = FRAME.to_pandas()
    mixed = frame.astype({"sky": "category", "y": "Float64", "temp": object})
    periods = frame.assign(t=frame["t"].dt.to_period("D")).set_index(["shop", "t"])
    for given in (
        FRAME,
        FRAME.lazy(),
        FRAME.reverse(),
        frame,
        frame.set_index("t"),
        mixed,
        periods,
    ):
        assert tidy(given, columns).frame.rows() == EXPECTED
    arrow = FRAME.to_pandas(use_pyarrow_extension_array=True)
    assert tidy(arrow, columns).frame.rows() == EXPECTED
    assert FRAME.rows() == [tuple(row) for row in ROWS]


def test_a_pandas_zone_is_kept():
    times = pd.date_range("2025-10-26", periods=5, freq="h", tz="Europe/Berlin", name="t")
    table = tidy(pd.DataFrame({"y": range(5)}, index=times), Columns("t", "y"))
    assert table.grid.timezone == "Europe/Berlin"
    assert table.frame[TIME].dt.hour().to_list() == [0, 1, 2, 2, 3]


def test_a_table_with_no_time():
    rows = "".join(f"{'ab'[i % 2]};{i},5;{i}\n" for i in range(6))
    frame = read_frame(f"Trial\n\nsite;x;y\n;mg;kg\n{rows}Total;18;15\n".encode())
    assert frame.to_dict(as_series=False) == {
        "site": ["a", "b"] * 3,
        "x": [i + 0.5 for i in range(6)],
        "y": list(range(6)),
    }


@pytest.mark.parametrize("marker", ["-999.9", "99999999", "9.96921e36"])
def test_a_sentinel_is_found_in_single_precision(load, marker):
    saved = io.BytesIO()
    values = pl.Series([1.5, float(marker), 2], dtype=pl.Float32)
    pl.DataFrame({"t": [2001, 2002, 2003], "y": values}).write_parquet(saved)
    assert load(saved.getvalue(), missing=marker).frame[TARGET].to_list() == [1.5, None, 2]
    fair = load("t,y\n2001,1\n2002,100000000\n", missing=marker)
    assert fair.frame[TARGET].to_list() == [1, 1e8]
