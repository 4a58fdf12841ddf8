"""Candidates from outside the package, in the service."""

import pytest

from rigs.shops import Shops, export, sales
from robustcast._utils.errors import InputError
from robustcast.forecasting.candidates import pretrained
from robustcast_services.store import models
from robustcast_services.store.monitoring import incidents

SALES = sales()
MODULE = """
from dataclasses import dataclass

import robustcast as rc


@dataclass
class Yesterday(rc.Candidate):
    def forecast(self, panel, queries):
        return panel.values[queries.latest]
"""


def open_incidents(store):
    with store.read() as connection:
        return incidents.unresolved(connection, "shops")


def test_a_pretrained_model_that_cannot_be_loaded_opens_an_incident_and_stops_nothing(
    sqlite_store, tmp_path
):
    shops = Shops(sqlite_store, tmp_path, model={"pretrained": str(tmp_path)})
    forecast = shops.run(export(SALES, 60))
    (incident,) = open_incidents(sqlite_store)
    assert pretrained.why_unusable(str(tmp_path)).rstrip(".")[:60] in incident.message
    shops.configure()
    assert shops.run().equals(forecast)
    assert not open_incidents(sqlite_store)


def test_the_configuration_imports_the_users_candidate(sqlite_store, tmp_path, monkeypatch):
    (tmp_path / "own_models.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    shops = Shops(sqlite_store, tmp_path, model={"candidates": ["own_models:Yesterday"]})
    shops.run(export(SALES, 60))
    with sqlite_store.read() as connection:
        assert "Yesterday" in models.explanation(connection, shops.live().model)["weights"]
    with pytest.raises(InputError, match="'own_models:Today' cannot be imported"):
        shops.configure(model={"candidates": ["own_models:Today"]})
