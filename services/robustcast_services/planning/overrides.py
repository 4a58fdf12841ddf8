"""Add and withdraw a stream's overrides. Each change replaces the forecast in force at once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

from robustcast._utils.errors import InputError
from robustcast.forecasting.totals.reading import Entry, Scope
from robustcast.tables.table import SERIES
from robustcast_services.config import StreamConfig
from robustcast_services.store import forecasts, observations, overrides
from robustcast_services.store.database import Store
from robustcast_services.store.overrides import StoredOverride
from robustcast_services.trainer.publish import forecast_lock, publish
from robustcast_services.trainer.view import take_view

MOST_TEXT = 500


@dataclass(frozen=True)
class Planner:
    """Someone who changes a stream's overrides now."""

    store: Store
    stream: StreamConfig
    who: str
    now: datetime
    wait: bool = True
    """For a running refit or forecast. Otherwise that raises a BusyError."""

    def add(self, read: Callable[[Scope], list[Entry]], why: str | None) -> list[StoredOverride]:
        """All that `read` gives, or none. `why` serves those that give no reason of their own."""
        with self._reissuing():
            scope = self._scope()
            rows = [
                {
                    "stream": self.stream.name,
                    "series": entry.override.series,
                    "since": scope.grid.time(entry.override.first),
                    "until": scope.grid.time(entry.override.last),
                    "timezone": scope.grid.timezone,
                    "how": entry.override.how,
                    "value": entry.override.value,
                    "who": _text(entry.who or self.who),
                    "why": _text(entry.why or why),
                    "made_at": self.now,
                }
                for entry in read(scope)
            ]
            with self.store.write(f"forecasts {self.stream.name}") as connection:
                return overrides.add(connection, rows)

    def withdraw(self, number: int) -> StoredOverride:
        name = self.stream.name
        with self._reissuing(), self.store.write(f"forecasts {name}") as connection:
            overrides.withdraw(connection, name, number, _text(self.who) or "", self.now)
            if (found := overrides.find(connection, name, number)) is None:
                raise InputError(f"{name!r} has no override {number}. List them to see which.")
            return found

    @contextmanager
    def _reissuing(self) -> Iterator[None]:
        with forecast_lock(self.store, self.stream, wait=self.wait):
            yield
            with self.store.read() as connection:
                current = forecasts.latest(connection, self.stream.name)
            publish(self.store, self.stream, self.now, self.now, current.as_of if current else None)

    def _scope(self) -> Scope:
        stream = self.stream
        with self.store.read() as connection:
            current = forecasts.latest(connection, stream.name)
            view = take_view(connection, stream, current.as_of) if current else None
            if view is None:
                raise InputError(f"{stream.name!r} has no forecast to override. Run a cycle first.")
            series = {*observations.list_series(connection, stream.name)[SERIES]}
            hierarchy = forecasts.hierarchy(connection, current)
        return Scope(view.grid, stream.columns, series, hierarchy, view.origin, stream.model.bounds)


def _text(text: str | None) -> str | None:
    if text and (len(text) > MOST_TEXT or "\0" in text):
        raise InputError(f"A name or a reason is too long. Use {MOST_TEXT} characters of text.")
    return text or None
