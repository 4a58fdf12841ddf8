"""What the live model has learnt of its covariates, and how it would stand up to shifts."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from robustcast._utils.errors import InputError
from robustcast.forecasting.data.observations import Observations
from robustcast.monitoring.settings import Kind
from robustcast.tables.io.raw import quoted
from robustcast_services.config import StreamConfig
from robustcast_services.planning.bases import live_basis
from robustcast_services.planning.memo import Memo
from robustcast_services.store import observations
from robustcast_services.store.monitoring.incidents import StoredIncident, unresolved

if TYPE_CHECKING:
    from robustcast.forecasting.analysis.effects import Effects
    from robustcast.forecasting.analysis.stress import Stress
    from robustcast.forecasting.model import Model

_EFFECTS: "Memo[Effects]" = Memo(2)


@dataclass(frozen=True)
class Subject:
    """A model and the rows that it learnt from."""

    model: "Model"
    rows: Observations
    origin: int | None = None
    version: int | None = None
    key: Hashable = field(default_factory=object)
    """Equal only for equal subjects."""
    breaks: tuple[StoredIncident, ...] = ()
    """The open incidents about an effect. The monitor sees a break weeks before a fit does."""

    @classmethod
    def live(
        cls, connection: Connection, stream: StreamConfig, series: str | None
    ) -> "Subject | None":
        """None until the stream has a model. It serves `series`, and perhaps no others."""
        only = None if series is None else [series]
        basis = live_basis(connection, stream, only, whole_window=True)
        if basis is None:
            return None
        key = basis.version.digest, observations.mark(connection, stream.name), basis.model.series
        rows = Observations(basis.table)
        opened = unresolved(connection, stream.name)
        breaks = tuple(each for each in opened if each.kind == Kind.INVARIANCE_REJECTED)
        return cls(basis.model, rows, basis.origin, basis.version.version, key, breaks)

    def effects(self, series: str | None, *, summed: bool = False) -> "Effects":
        """Of one series or total. With none: of each, or if `summed` of their sum."""
        from robustcast.forecasting.analysis.effects import Effects

        found = _EFFECTS.get(self.key, lambda: Effects.of(self.model, self.rows, self.origin))
        for incident in self.breaks:
            found = found.broken(incident.variables, incident.series)
        if series is None:
            return found.of_the_whole() if summed else found.with_totals(self.rows)
        members = self._members(series)
        if members == [series]:
            return replace(found, points=found.points.filter(series=series))
        return found.summed(series, members)

    def stress(self, series: str | None, shifts: Sequence[float] | None = None) -> "Stress":
        """Over one series, a total's members, or all."""
        from robustcast.forecasting.analysis.stress import SHIFTS, stress

        members = None if series is None else {*self._members(series)}
        return stress(self.model, self.rows, shifts or SHIFTS, self.origin, members)

    def _members(self, series: str) -> list[str]:
        members = list(self.rows.hierarchy.members(series))
        if {*members}.isdisjoint(self.model.series):
            raise InputError(
                f"The model has learnt no series {quoted(series)}. Check its name, and that it "
                "has recent history."
            )
        return members
