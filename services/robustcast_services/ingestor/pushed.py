"""The body of a push as a table. As with a file, its format is told from its content."""

from dataclasses import replace

from robustcast._utils.errors import InputError
from robustcast.tables.io.raw import fold
from robustcast.tables.parse.rows import wanted_for
from robustcast.tables.read import Upload, read_raws
from robustcast.tables.table import TARGET, Table
from robustcast_services.ingestor.pull import Request, own_columns, read_rows
from robustcast_services.ingestor.settings import PushSource

MAX_PUSH_BYTES = 64 << 20
_SERIES = "series"


def read_body(body: bytes, content_type: str, source: PushSource, request: Request) -> Table:
    if content_type.lower().startswith("multipart/"):
        raise InputError("Send the rows as the body itself, not as a form: JSON, CSV or Parquet.")
    if len(body) > MAX_PUSH_BYTES:
        raise InputError(f"A push may hold {MAX_PUSH_BYTES >> 20} MiB. Send the rows in parts.")
    columns = own_columns(source, request.columns)
    wanted = wanted_for(columns)
    raws = read_raws(Upload("the push", body), replace(wanted, names=(*wanted.names, _SERIES)))
    # Series that are named after files have no column of their own.
    unnamed = not (columns.series or columns.wide or source.series)
    if unnamed and _SERIES not in map(fold, wanted.names) and raws[0].find(_SERIES):
        columns = replace(columns, series=(_SERIES,))
    table = read_rows(raws, columns, source, replace(request, partial=True, piece=True))
    names = [name for name in (TARGET, *request.columns.covariates) if name in table.frame.columns]
    if not any(table.frame[name].count() for name in names):
        raise InputError(
            f"The rows have no value of {columns.target!r} or of a covariate. Check their names."
        )
    return table
