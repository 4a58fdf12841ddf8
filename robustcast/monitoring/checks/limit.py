"""The check of the user's limit on a series' rolling risk quantile."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from robustcast.monitoring import messages, tuning
from robustcast.monitoring.checks.base import Check, Findings
from robustcast.monitoring.looks import ACTUAL
from robustcast.monitoring.report import Incident
from robustcast.monitoring.scene import Case, Scene
from robustcast.monitoring.settings import Kind


@dataclass
class LimitCheck(Check):
    name: ClassVar = "limit"
    kind: ClassVar = Kind.RISK_HIGH
    patience: ClassVar = 7

    def update(self, scene: Scene) -> Findings:
        looks, settings = scene.looks, scene.settings
        judged = ~np.isnan(looks.values[[ACTUAL]])
        if settings.risk_limit is None:
            return Findings(np.zeros_like(judged))
        # A day counts once it is over.
        blocks = scene.timing.rhythm.blocks(looks.keys) - (scene.timing.per_block > 1)
        # A quantile that rests on a few blocks is only the worst of them.
        quantiles = scene.figures.quantile(blocks, settings.risk_quantile, 2 * tuning.MEMORY.least)
        return Findings(judged & (quantiles > settings.risk_limit))

    def describe(self, scene: Scene, case: Case, found: Findings) -> Incident:
        settings, incident = scene.settings, case.incident
        message = (
            f"The {settings.risk_quantile:g} quantile of block risk for {messages.where(incident)} "
            f"has been above the limit of {messages.number(settings.risk_limit or 0)} since "
            f"{messages.date(incident.since)}. Allow for wider errors in what depends on this "
            "forecast, or revisit the limit."
        )
        return replace(scene.measured(case), message=message)

    def renew(self, scene: Scene, case: Case, found: Findings) -> Incident:
        return case.incident
