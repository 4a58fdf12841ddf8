"""An unfitted scikit-learn estimator as JSON: its class and its parameters, with no pickle."""

from importlib import import_module
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from robustcast._utils.errors import InputError
from robustcast._utils.packing import subclass_named


def recipe_of(value: Any, place: str) -> Any:
    """Raises InputError, naming the `place`, for a parameter that is no plain data."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, list | tuple | np.ndarray):
        kind = "list" if isinstance(value, list) else "tuple"
        return {kind: [recipe_of(item, place) for item in value]}
    if isinstance(value, dict):
        return {"dict": [recipe_of(pair, place) for pair in value.items()]}
    # A pipeline's `memory` is a folder of pickles.
    if isinstance(value, BaseEstimator) and getattr(value, "memory", None) is None:
        names = {"module": type(value).__module__, "class": type(value).__qualname__}
        return names | {"parameters": recipe_of(value.get_params(deep=False), place)}
    raise InputError(
        f"{place} cannot be saved without a pickle, as it holds {value!r}. Give it only numbers, "
        "text and other estimators, or pickle the Forecaster yourself."
    )


def from_recipe(recipe: Any) -> Any:
    """Only scikit-learn's own modules are imported. Any other class must be defined already."""
    if not isinstance(recipe, dict):
        return recipe
    for name, kind in (("list", list), ("tuple", tuple), ("dict", dict)):
        if name in recipe:
            return kind(map(from_recipe, recipe[name]))
    package, *below = recipe["module"].split(".")
    if package == "sklearn" and below and not below[0].startswith("_"):
        import_module(f"sklearn.{below[0]}")
    parameters = from_recipe(recipe["parameters"])
    if parameters.get("memory") is not None:
        raise InputError("The saved model names a folder of pickles, which is not read.")
    return subclass_named(BaseEstimator, recipe["class"])(**parameters)
