"""The body of a push as a table. As with a file, its format is told from its content."""

from dataclasses import replace

from robustcast._utils.errors import InputError
from robustcast.tables.io.raw import fold, listed, quoted
from robustcast.tables.parse.rows import wanted_for
from robustcast.tables.read import Upload, read_raws
from robustcast.tables.table import TARGET, Table
from robustcast.tables.tidy import Placed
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
    request = replace(request, partial=True, piece=True)
    table = read_rows(raws, columns, source, request, check=_refuse_finer)
    names = [name for name in (TARGET, *request.columns.covariates) if name in table.frame.columns]
    if not any(table.frame[name].count() for name in names):
        raise InputError(
            f"The rows have no value of {columns.target!r} or of a covariate. Check their names."
        )
    return table


def _refuse_finer(placed: Placed) -> None:
    """The store keeps one value a period, so the next push's month would pass for its quarter."""
    if placed.finer:
        raise InputError(
            f"The target is {placed.grid.name}, and {listed(map(quoted, placed.finer))} came more "
            "often. Push one value for each period, or give the stream a file with their whole "
            'history. To average what has arrived, set `frequency` and repeats = "mean".'
        )
