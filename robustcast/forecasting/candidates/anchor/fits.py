"""The numbers that turn rows into forecasts, for one block or a run of them."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, fields

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.forecasting.candidates.anchor.chain import (
    BLIND,
    CHOSEN,
    MEMORIES,
    UNANCHORED,
    apply,
    lasting_memory,
)
from robustcast.forecasting.combine.calibration import bands
from robustcast.forecasting.data.filters import filled
from robustcast.forecasting.features.design import Design, Features
from robustcast.forecasting.features.history import to_power
from robustcast.forecasting.features.terms import Asks


@dataclass(frozen=True)
class Fits:
    """Entry i knows every target before period `starts[i]`, and serves the origins from there."""

    starts: Integers
    coefs: Floats
    """(entry, view, fit, candidate, variant, column)"""
    weights: Floats
    """(entry, member): each view's candidates, then the feature version's `others`."""
    offsets: Floats
    """(entry, with or without known covariates, band, bound)"""
    changes: Floats
    """(entry, variable, series): confirmed changes, as `Breaks` gives them."""

    def serving(self, origins: Integers) -> Integers:
        return np.maximum(np.searchsorted(self.starts, origins, side="right") - 1, 0)

    def since(self, origin: int) -> "Fits":
        """The entries that serve this origin and later ones."""
        first = int(self.serving(np.array(origin)))
        return Fits(*(getattr(self, part.name)[first:].copy() for part in fields(self)))

    def blank(self, views: int, width: int) -> "Fits":
        """The same intervals around the simple forecast alone."""
        coefs = np.zeros((1, views, 1, MEMORIES, BLIND + 1, width))
        return Fits(
            self.starts, coefs, np.eye(views * MEMORIES + 1)[-1:], self.offsets, self.changes
        )

    def padded(self, starts: Integers, coefs: Floats, n_series: int) -> "Fits":
        """With more entries, whose other parts stay as they last were until set.

        `coefs` holds those of all entries.
        """
        return Fits(
            np.append(self.starts, starts),
            coefs,
            *(
                np.concatenate([part, np.repeat(part[-1:], len(starts), axis=0)])
                for part in (self.weights, self.offsets, self.changes_of(n_series))
            ),
        )

    def changes_of(self, n_series: int) -> Floats:
        """Series that came later have had none."""
        return np.pad(self.changes, ((0, 0), (0, 0), (0, n_series - self.changes.shape[2])))


class Prediction:
    """Forecasts for some asks, each by the fit that served its origin. Arrays are (row, series)."""

    def __init__(self, features: Features, asks: Asks, designs: list[Design], fits: Fits) -> None:
        self.features, self.asks, self.designs, self.fits = features, asks, designs, fits
        self.entries = fits.serving(asks.origins + features.panel.start)
        self.floors = features.floors[asks.latest]
        self.spread = features.histories[0].spread(asks)
        self.bands = bands(asks.steps, asks.horizon)
        self.blind = features.lacks_known(asks)
        self._members: dict[int, Floats] = {}

    def take(self, rows: slice) -> "Prediction":
        """The same forecasts for some of the rows."""
        part = copy(self)
        part.asks = self.asks.take(rows)
        part.designs = [design.take(rows) for design in self.designs]
        for name in ("entries", "floors", "spread", "bands", "blind"):
            setattr(part, name, getattr(self, name)[rows])
        part._members = {variant: members[:, rows] for variant, members in self._members.items()}
        return part

    def members(self, variant: int) -> Floats:
        """(member, row, series), in the user's units, with confirmed breaks followed."""
        members = self.unadapted(variant)
        if not self.fits.changes.any():
            return members
        # A shorter memory has learnt an unknown part of the change, so the long one stands in.
        sources, linear = np.arange(len(members)), len(self.designs) * MEMORIES
        sources[:linear] += self.lasting - sources[:linear] % MEMORIES
        adaptations = self.adaptations()[: 1 if variant == BLIND else None]
        adapted = np.maximum(members[sources] + adaptations.sum(axis=0), self.floors)
        return np.where(adaptations.any(axis=0), adapted, members)

    @property
    def lasting(self) -> int:
        """Which of a view's members has the long memory."""
        return lasting_memory(self.fits.coefs.shape[2])

    def adaptations(self) -> Floats:
        """(variable, row, series): what confirmed breaks add to the long memory."""
        changes = self.fits.changes_of(len(self.features.panel.series))[self.entries]
        return np.asarray(changes.swapaxes(0, 1) * self.movements())

    def movements(self) -> Floats:
        """(variable, row, series): 1 for the level, then each covariate's plainest column."""
        columns, variables = self.designs[0].columns, self.features.version.variables
        owned = variables == np.arange(self.fits.changes.shape[1] - 1)[:, None]
        plainest = columns[owned.argmax(axis=1)] * owned.any(axis=1)[:, None, None]
        return np.concatenate([np.ones((1, *columns.shape[1:])), plainest])

    def unadapted(self, variant: int) -> Floats:
        """`members`, as their regressions give them."""
        coefs = self.fits.coefs
        if variant != CHOSEN and np.array_equal(coefs[..., variant, :], coefs[..., CHOSEN, :]):
            variant = CHOSEN
        if variant not in self._members:
            fitted = [
                apply(design, coefs[:, view, :, :, variant], self.entries)
                for view, design in enumerate(self.designs)
            ]
            parts = [
                design.restore(part) for design, part in zip(self.designs, fitted, strict=True)
            ]
            if trees := self.features.version.trees:
                grown, columns = (
                    fitted[0][self.lasting, None],
                    self.designs[0].columns,
                )
                # The trees read the known covariates, so a model that needs none has no trees.
                if variant != BLIND:
                    inputs = columns[:-1].reshape(len(columns) - 1, -1).T
                    grown = grown + trees.predict(inputs).reshape(grown.shape)
                parts.append(self.designs[0].restore(grown))
            simple = self.designs[0].restore(np.zeros((1, 1, 1)))
            if self.features.version.young:
                repeats = self.features.histories[0].repeats(self.asks)
                parts.append(filled(to_power(repeats, 1 / self.designs[0].power), simple))
            parts.append(simple)
            self._members[variant] = np.maximum(np.concatenate(parts), self.floors)
        return self._members[variant]

    def blended(self, variant: int) -> Floats:
        weights = self.fits.weights[self.entries]
        return np.asarray(np.einsum("mrs,rm->rs", self.members(variant), weights))

    def published(self, variant: int = CHOSEN) -> Floats:
        """The blend, by the model that needs no known covariates wherever they are absent."""
        point = self.blended(variant)
        return np.where(self.blind, self.blended(BLIND), point) if self.blind.any() else point

    def unanchored(self) -> Floats:
        return self.published(UNANCHORED)

    def bounds(self, point: Floats) -> Floats:
        """(bound, row, series)"""
        offsets = self.fits.offsets[self.entries, :, self.bands].transpose(1, 2, 0)[..., None]
        power = self.designs[0].power
        widths = self.spread * np.where(self.blind, offsets[1], offsets[0])
        bounds = np.maximum(to_power(to_power(point, power) + widths, 1 / power), self.floors)
        # The trip through the power scale can round a bound of no width to the wrong side.
        bounds[::2], bounds[1::2] = np.minimum(bounds[::2], point), np.maximum(bounds[1::2], point)
        return bounds

    @property
    def fallback(self) -> Flags:
        """Where the series gave the regression nothing to work with."""
        return np.asarray(self.designs[0].scale == 0)

    def effects(self, view: int, mix: Floats, variables: Sequence[int]) -> Floats:
        """(variable, row, series): each covariate's part, on a view's power scale.

        `mix` is (entry, candidate): how that view's candidates are combined.
        """
        owned = np.append(self.features.version.variables, -1) == np.array(variables)[:, None]
        coefs = np.einsum("efcp,ec->efp", self.fits.coefs[:, view, :, :, CHOSEN], mix)
        design = self.designs[view]
        parts = apply(design, coefs[:, :, None] * owned, self.entries)
        return np.asarray(parts * design.scale * ~self.blind)
