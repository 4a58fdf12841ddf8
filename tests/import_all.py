"""Import every installed module, as commands import most of them only when they need them."""

import importlib
import pkgutil

for name in ("robustcast", "robustcast_services"):
    for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
        importlib.import_module(module.name)
