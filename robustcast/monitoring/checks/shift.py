"""The check for inputs that are outside their usual range."""

from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from robustcast.core.sequential.running import Norm, RunningMean
from robustcast.monitoring import messages, tuning
from robustcast.monitoring.checks.base import Check, Findings
from robustcast.monitoring.looks import INPUTS
from robustcast.monitoring.report import Incident
from robustcast.monitoring.scene import Case, Scene
from robustcast.monitoring.settings import Kind


@dataclass
class ShiftCheck(Check):
    """Compares each input's mean over the last week with its usual range."""

    name: ClassVar = "shift"
    kind: ClassVar = Kind.COVARIATE_SHIFT
    patience: ClassVar = 7
    passing: ClassVar = True

    inputs: Norm = field(default_factory=Norm)
    recent: RunningMean = field(default_factory=RunningMean)
    wandering: RunningMean = field(default_factory=RunningMean)

    def update(self, scene: Scene) -> Findings:
        per_block, least = scene.timing.per_block, tuning.SCREENING.least_shift
        memory, young = tuning.MEMORY.usual * per_block, tuning.MEMORY.least * per_block
        away, spread = self.inputs.update(scene.looks.values[INPUTS:].astype(float), memory, young)
        deviations = (away / spread).clip(-4, 4)
        moved = np.abs(self.recent.update(deviations, 5 * per_block, including=True))
        usual = self.wandering.update(moved.clip(max=least) ** 2, memory, least=2 * young)
        # Among many inputs and series, one is always far out.
        tests = np.isfinite(moved).sum(axis=(0, 1))
        alarms = moved > np.maximum(least, np.sqrt(2 * usual * np.log(20 * tests)))
        alarms[[name in scene.categorical for name in scene.columns[1:-1]]] = False
        return Findings(alarms, np.broadcast_to(4 * per_block, moved.shape))

    def describe(self, scene: Scene, case: Case, found: Findings) -> Incident:
        shifted = np.flatnonzero(found.alarms[:, case.members, scene.look].any(axis=1))
        incident, names = case.incident, [scene.columns[1 + column] for column in shifted]
        variables = tuple(dict.fromkeys([*incident.variables, *names]))
        message = (
            f"{messages.names(variables)} left the usual range for {messages.where(incident)} "
            f"around {messages.date(incident.since)}. That alone does not break the forecast: "
            "nothing to do."
        )
        return replace(incident, variables=variables, message=message)
