"""A table among titles, annotations, metadata and other tables."""

import io
import json
import zipfile

import pandas as pd
import pytest
import xlsxwriter

from robustcast._utils.errors import InputError
from robustcast.tables.columns import Columns
from robustcast.tables.profile.survey import survey
from robustcast.tables.read import Upload, read_table
from robustcast.tables.table import SERIES, TARGET, TIME

MONTHS = pd.date_range("2020-01-01", periods=300, freq="MS")
SALES = "month,sold\n" + "".join(f"{month:%Y-%m},{n}\n" for n, month in enumerate(MONTHS))
STOCK = "item,bin,count,cost\n" + "".join(f"nail,{n},{n},{n}\n" for n in range(20))


def assert_reads_the_sales(content):
    """With its columns named, and as `init` guesses them."""
    upload = Upload("data", content.encode() if isinstance(content, str) else content)
    tables = read_table(upload, Columns("month", "sold")), survey(upload, {}).table
    for table in tables:
        assert table.frame.select(TIME, TARGET).rows() == list(zip(MONTHS, range(300), strict=True))
    return " ".join(tables[0].notes)


@pytest.mark.parametrize("separator", [",", ", "])
def test_a_row_of_geography_above_the_months(load, separator):
    bare, levels = "," * 11, [("All", 100), ("Food", 200), ("Rent", 300)]
    content = (
        f'"Price index"\n"Frequency: Monthly"\n"Table: 1"\n""\n\n"Geography","Country"{bare}\n'
        f'"Products",{",".join(f"{month:%B %Y}" for month in MONTHS[:12])}\n,"2020=100"{bare}\n'
        + "".join(f"{name},{','.join(str(at + n) for n in range(12))}\n" for name, at in levels)
        + '\n\nFootnotes:\n1,"On food."\n2,"On rent."\n\n"How to cite: as you like"\n'
    ).replace(",", separator)
    guessed = survey(Upload("data.csv", content.encode()), {}).table
    for table in (load(content, "month", "index", series="Products"), guessed):
        assert table.frame.select(SERIES, TIME, TARGET).rows() == [
            (name, MONTHS[n], at + n) for name, at in levels for n in range(12)
        ]


@pytest.mark.parametrize("apart", [False, True])
def test_annotations_above_the_header(apart):
    heading = (
        "#group,false,false,false,false,true\n#datatype,string,long,dateTime:RFC3339,double,string\n"
        "#default,_result,,,,\n,result,table,_time,_value,sensor\n"
    )
    blocks = [
        "".join(
            f",,{number},2024-06-11T09:{n:02}:00Z,{30 * number + n}.5,{name}\n" for n in range(30)
        )
        for number, name in enumerate(["A1", "A2"])
    ]
    content = heading + (f"\n{heading}" if apart else "").join(blocks)
    table = survey(Upload("data.csv", content.encode()), {}).table
    assert (table.columns.time, table.columns.target) == (("_time",), "_value")
    assert table.frame[TARGET].to_list() == [n + 0.5 for n in range(60)]


def test_a_header_may_begin_with_a_hash():
    assert_reads_the_sales(f"#{SALES}")


def test_columns_with_no_heading_are_named_by_their_place(load):
    rows = "".join(f"{month.year},{month.month},{n},{-n}\n" for n, month in enumerate(MONTHS))
    with pytest.raises(InputError, match="Its columns are 'column 1', 'column 2', 'y' and 'x'"):
        load(f",,y,x\n{rows}")
    table = load(f",,y,x\n{rows}", ("column 1", "column 2"), known="x")
    assert table.frame[TIME].to_list() == list(MONTHS)
    upload = Upload("data.csv", f",,x,y\n{rows}".encode())
    assert survey(upload, {}).table.frame[TIME].to_list() == list(MONTHS)
    upload = Upload("data.csv", SALES.replace("month", "").encode())
    assert read_table(upload, survey(upload, {}).table.columns).frame[TIME].to_list() == list(
        MONTHS
    )


def test_other_tables_in_the_file_are_left_out():
    as_wide = f"{SALES}\nTable 2\nshop,staff\nnorth,4\nsouth,5\n".replace("\n", "\r\n")
    for content in (f"{SALES}\n{STOCK}", as_wide):
        assert "line 303: left out the table" in assert_reads_the_sales(content)
    assert_reads_the_sales(f"Stock\n{STOCK},,,\nSales\n{SALES}")


def test_a_table_far_down_the_file_is_found_and_keeps_its_line_numbers(load):
    content = f"{SALES}\nyear,staff,shops\n2001,4,1\n2002,5,1\n2003,x,2\n"
    assert load(content, "year", "shops").frame[TARGET].to_list() == [1, 1, 2]
    with pytest.raises(InputError, match="line 306, column 'staff'"):
        load(content, "year", "staff")


def test_tables_that_cannot_be_told_apart_are_named_as_the_cause(load):
    with pytest.raises(InputError, match="holds several tables"):
        load("North\nt,y\n2001,1\n2002,2\n\nSouth\nt,y\n2001,3\n2002,4\n")
    with pytest.raises(InputError, match=r"line 302: .* another table begins here"):
        load(SALES + STOCK, "month", "sold")


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


def test_an_archive_may_hold_metadata():
    metadata = {
        "Metadata.csv": "variable,unit\nsold,pieces\n",
        "about.csv": 'Read me\nTerms, and "conditions\n',
        "package.json": json.dumps({"title": "Sales", "columns": {"sold": {}}}, indent=2),
    }
    notes = assert_reads_the_sales(zipped({**metadata, "sales.csv": SALES}))
    assert all(name in notes for name in metadata)
    # A table of data that is faulty is not taken for a description.
    broken = zipped({"a.csv": SALES, "b.csv": f"{SALES}2045-01,1,2\n"})
    with pytest.raises(InputError, match=r"b\.csv, line 302"):
        read_table(broken, Columns("month", "sold"))


def test_a_workbook_may_begin_with_metadata():
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as book:
        for name, text in {
            "Notes": "Title,Sales\nUpdated,2024\nsold,pieces",
            "Data": SALES,
        }.items():
            sheet = book.add_worksheet(name)
            for number, line in enumerate(text.splitlines()):
                sheet.write_row(number, 0, line.split(","))
    assert_reads_the_sales(content.getvalue())


def test_files_that_take_turns_are_one_series_unless_they_are_two_clocks():
    rows = [f"{month:%Y;%m};{n}\n" for n, month in enumerate(MONTHS)]
    files = [
        Upload(f"m_{n + 1:02}.txt", "".join(["a;b;sold\n", *rows[n::12]]).encode())
        for n in range(12)
    ]
    table = read_table(files, Columns(("a", "b"), "sold"))
    assert table.frame.rows() == [("sold", month, n) for n, month in enumerate(MONTHS)]
    sensors = [
        Upload(name, ("t,y\n" + "".join(f"2024-01-01 {h}:{at},1\n" for h in range(24))).encode())
        for name, at in (("north", "00"), ("south", "30"))
    ]
    named = read_table(sensors, Columns("t", "y", frequency="hourly"))
    assert set(named.frame[SERIES]) == {"north", "south"}
