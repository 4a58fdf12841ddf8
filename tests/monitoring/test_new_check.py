"""A new check needs nothing but its own class."""

from dataclasses import dataclass, replace

from robustcast._utils.packing import pack, unpack
from robustcast.monitoring.checks.base import Check, Findings
from robustcast.monitoring.looks import ACTUAL
from robustcast.monitoring.monitor import Monitor
from robustcast.monitoring.settings import Kind
from tests.monitoring.streams import Stream


@dataclass
class CeilingCheck(Check):
    name, kind, patience = "ceiling", Kind.RISK_HIGH, 2

    ceiling: float = 0

    def update(self, scene):
        return Findings(scene.looks.values[[ACTUAL]] > self.ceiling)

    def describe(self, scene, case, found):
        return replace(case.incident, message=f"{case.incident.series[0]} is over {self.ceiling}.")


def test_its_alarms_become_one_incident_that_pages_and_closes_through_a_restart():
    stream = Stream(0, blocks=30, rows=1, series=2)
    stream.error[1, 20:23] = 100
    log, monitor = stream.log(), Monitor(stream.grid, checks=[CeilingCheck(50)])
    (opened,) = monitor.update(log.cut(0, 22)).incidents
    (closed,) = unpack(Monitor, pack(monitor)).update(log).incidents
    assert (opened.pages, opened.message, opened.closed) == (True, "s1 is over 50.", None)
    assert (closed.key, stream.block(closed.closed)) == (opened.key, 24)
