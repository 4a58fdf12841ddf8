import re

import pytest

from robustcast._utils.errors import InputError
from robustcast_services.web.settings import WebSettings
from tests.services.web.world import API, READ_TOKEN, WRITE_TOKEN

PUBLIC = {"/", "/healthz", "/openapi.json", "/static/main.js"}


def bearer(token):
    return {"Authorization": f"Bearer {token}".strip()}


def operations(client):
    """Every documented method and path, so that a new route is covered without being listed."""
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        path = re.sub(r"\{\w+\}", "1", path.replace("/api/streams/{stream}", API))
        yield from ((method.upper(), path) for method in methods)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.7", "forecasts.example"])
def test_an_address_on_the_network_needs_a_token(host, monkeypatch):
    with pytest.raises(InputError, match="ROBUSTCAST_READ_TOKEN"):
        WebSettings(host=host).tokens()
    monkeypatch.setenv("ROBUSTCAST_READ_TOKEN", READ_TOKEN)
    assert WebSettings(host=host).tokens().required


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "localhost"])
def test_loopback_needs_none(host):
    assert not WebSettings(host=host).tokens().required


@pytest.mark.parametrize(
    ("read", "write", "cause"),
    [("secret", "", "16 or more"), (READ_TOKEN, READ_TOKEN, "same token")],
)
def test_weak_tokens_are_refused_without_being_shown(read, write, cause, monkeypatch):
    monkeypatch.setenv("ROBUSTCAST_READ_TOKEN", read)
    monkeypatch.setenv("ROBUSTCAST_WRITE_TOKEN", write)
    with pytest.raises(InputError, match=cause) as refusal:
        WebSettings().tokens()
    assert read not in str(refusal.value)


def test_a_named_variable_that_is_unset_does_not_leave_the_service_open():
    with pytest.raises(InputError, match="ABSENT_TOKEN"):
        WebSettings(read_token_env="ABSENT_TOKEN").tokens()


def test_each_token_opens_only_its_own_routes(tokens, client):
    changes = set()
    for method, path in operations(client):
        if path in PUBLIC:
            continue
        for headers in ({}, bearer(""), bearer(READ_TOKEN[:-1]), {"Authorization": READ_TOKEN}):
            refused = client.request(method, path, headers=headers)
            assert (refused.status_code, refused.headers["WWW-Authenticate"]) == (401, "Bearer")
        if client.request(method, path, headers=bearer(READ_TOKEN)).status_code == 403:
            changes.add(path.rpartition("/")[2])
        written = client.request(method, path, headers=bearer(WRITE_TOKEN))
        assert written.status_code not in (401, 403)
    assert changes == {
        "observations",
        "retractions",
        "undo",
        "acknowledge",
        "silence",
        "rollback",
        "release",
        "overrides",
        "table",
        "withdraw",
    }
    assert {client.get(path).status_code for path in PUBLIC} == {200}


def test_a_read_token_alone_allows_no_change(monkeypatch, request):
    monkeypatch.setenv("ROBUSTCAST_READ_TOKEN", READ_TOKEN)
    client, path = request.getfixturevalue("client"), "/api/incidents/1/acknowledge"
    assert client.post(path).status_code == 401
    assert client.post(path, headers=bearer("")).status_code == 401
    assert client.post(path, headers=bearer(READ_TOKEN)).status_code == 403


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "rebound.example:8080", "Origin": "http://rebound.example:8080"},
        {"Host": "rebound.example", "Sec-Fetch-Site": "same-origin"},
        {"Host": "127.0.0.1.rebound.example"},
        {"Host": "localhost.rebound.example"},
        {"Host": "rebound.example@localhost"},
        {"Host": "[::1"},
    ],
    ids=str,
)
def test_other_origins_and_rebound_names_are_refused_everywhere(headers, client):
    for method, path in [*operations(client), ("OPTIONS", "/api/streams")]:
        response = client.request(method, path, headers=headers)
        assert response.status_code == 403
        assert "access-control-allow-origin" not in response.headers


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:8080", "127.0.0.1:9000", "[::1]:8080"])
def test_the_service_s_own_pages_are_let_in(host, client):
    headers = {"Host": host, "Origin": f"http://{host}"}
    assert client.get("/api/streams", headers=headers).status_code == 200


def test_a_link_from_elsewhere_opens_the_dashboard_but_cannot_frame_it(client):
    page = client.get("/", headers={"Sec-Fetch-Site": "cross-site"})
    assert page.status_code == 200
    assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]


def test_a_token_allows_any_name_but_no_other_origin(tokens, client):
    headers = bearer(READ_TOKEN) | {"Host": "forecasts.example"}
    assert client.get("/api/streams", headers=headers).status_code == 200
    headers["Origin"] = "https://other.example"
    assert client.get("/api/streams", headers=headers).status_code == 403
