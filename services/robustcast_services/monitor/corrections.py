"""Note that a data fault's values have been corrected.

The monitor judges each row once, and ends a fault only after some clean blocks. Until then the
incident says that it has been dealt with, and sends no reminder.
"""

from datetime import datetime
from typing import Any

from sqlalchemy import Connection

from robustcast.monitoring.settings import Kind
from robustcast.tables.grid import DAY, Grid
from robustcast_services.config import StreamConfig
from robustcast_services.store.database import Store
from robustcast_services.store.monitoring import incidents
from robustcast_services.store.monitoring.incidents import CORRECTED, StoredIncident, some, when
from robustcast_services.store.observations.revised import list_revised
from robustcast_services.store.schema import to_label, to_utc

_MOST_REVISIONS = 100_000
_BLOCKS_TO_CLOSE = 5


def note_corrections(
    store: Store, stream: StreamConfig, grid: Grid, last_period: int, now: datetime
) -> None:
    """A fault that stays open for several more blocks has gone on, and is reported as before."""
    patience = _BLOCKS_TO_CLOSE * max(1, round(DAY / grid.seconds))
    changes: list[tuple[StoredIncident, str, dict[str, Any] | None]] = []
    with store.read() as connection:
        for fault in incidents.history(
            connection, stream.name, resolved=False, kind=Kind.DATA_FAULT
        ):
            if noted := fault.details.get(CORRECTED):
                if last_period > noted["period"] + patience:
                    changes.append((fault, noted["report"], None))
            elif _is_corrected(connection, stream, fault):
                noted = {"period": last_period, "report": fault.message}
                changes.append((fault, _message(fault), noted))
    for fault, message, noted in changes:
        with store.write(incidents.TURN) as connection:
            if incidents.find(connection, fault.id) == fault:
                details = fault.details | {CORRECTED: noted}
                incidents.change(
                    connection, fault, message=message, details=details, updated_at=now
                )


def _message(fault: StoredIncident) -> str:
    return (
        f"The faulty values of {some(fault.variables)} in {some(fault.series)}, from "
        f"{when(fault.since)}, have been corrected. Nothing more is needed: this closes once the "
        "next values prove clean."
    )


def _is_corrected(connection: Connection, stream: StreamConfig, fault: StoredIncident) -> bool:
    """Whether each of its series and columns has been revised since the monitor's last report."""
    if not (fault.series and fault.variables):
        return False
    reported = to_label(fault.updated_at, fault.timezone).isoformat()
    revised = list_revised(connection, stream, reported, None, _MOST_REVISIONS, late=False).values
    mended = [
        value
        for value in revised
        if value["column"] in fault.variables and to_utc(value["time"]) >= to_utc(fault.since)
    ]
    series, columns = ({value[key] for value in mended} for key in ("series", "column"))
    return series >= set(fault.series) and columns == set(fault.variables)
