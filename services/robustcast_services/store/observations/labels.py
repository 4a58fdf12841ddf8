"""Which stored columns hold labels. Numbers count as labels only while they are declared so."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import polars as pl
from sqlalchemy import Connection

from robustcast._utils.errors import InputError
from robustcast.tables.columns import Columns
from robustcast.tables.io.raw import LINE, Raw
from robustcast.tables.parse.aliases import LABEL
from robustcast.tables.parse.cells import CellReader
from robustcast_services.store.observations.aliases import COLUMN, stored_tally
from robustcast_services.store.observations.state import StreamState


@dataclass(frozen=True)
class Kinds:
    labelled: frozenset[str]
    """The covariates that hold labels."""
    numbers: Mapping[str, tuple[pl.Series, pl.Series]]
    """For each column of numbers that has been stored as text: its labels and their numbers."""

    @classmethod
    def read(
        cls, connection: Connection, name: str, state: StreamState | None, columns: Columns
    ) -> "Kinds":
        stored = {column for column, is_text in (state.is_text if state else {}).items() if is_text}
        undeclared = stored.intersection(columns.covariates).difference(columns.categorical)
        numbers = {}
        if undeclared:
            tally = stored_tally(connection, name)
            for column in undeclared:
                labels = tally.filter(pl.col(COLUMN) == column)[LABEL].alias(column)
                with suppress(InputError):
                    raw = Raw("the store", labels.to_frame().with_row_index(LINE), (column,))
                    values = CellReader(raw, columns.missing, columns.decimal).numbers(labels)
                    numbers[column] = labels, values
        return cls(frozenset({*columns.categorical, *(undeclared - numbers.keys())}), numbers)

    def with_labels(self, statements: pl.DataFrame) -> "Kinds":
        """Once a column has come as labels, it holds labels."""
        text = {name for name, kind in statements.schema.items() if kind == pl.String}
        return Kinds(self.labelled | text, self.numbers)

    def typed(self, statements: pl.DataFrame) -> pl.DataFrame:
        """Stored rows with numbers in place of labels that are no longer declared as such."""
        for column, (labels, values) in self.numbers.items():
            if statements.schema.get(column) == pl.String:
                cells = statements[column]
                plain = cells.cast(pl.Float64, strict=False)
                statements = statements.with_columns(
                    cells.replace_strict(labels, values, default=plain, return_dtype=pl.Float64)
                )
        return statements
