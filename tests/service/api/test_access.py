import pytest

from stream_linreg.errors import StreamLinregError
from stream_linreg.service.api.access import PREDICT_TOKEN_VARIABLE, WRITE_TOKEN_VARIABLE
from tests.service.api.helpers import HOUSE

BODY = {"rows": [HOUSE | {"price": 300}]}
PROBES = {"/healthz", "/livez", "/readyz", "/v2/health/live", "/v2/health/ready"}

pytestmark = pytest.mark.usefixtures("trained")


def statuses(api, **headers):
    """Of predicting, reading and writing."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return (
        api.post("/predict", json=BODY, headers=headers).status_code,
        api.get("/snapshot", headers=headers).status_code,
        api.post("/rows", json=BODY, headers=headers).status_code,
    )


@pytest.fixture
def tokens(monkeypatch):
    monkeypatch.setenv(PREDICT_TOKEN_VARIABLE, "may-read")
    monkeypatch.setenv(WRITE_TOKEN_VARIABLE, "may-write")


def test_a_network_address_needs_a_token_or_the_opt_out(connect):
    with pytest.raises(StreamLinregError, match="--no-auth"):
        connect(loopback=False)
    assert statuses(connect(loopback=False, no_auth=True)) == (200, 200, 202)


@pytest.mark.parametrize("settings", [{}, {"loopback": False}, {"no_auth": True}])
def test_each_token_opens_only_its_own_side(connect, tokens, settings):
    api = connect(**settings)
    assert statuses(api) == statuses(api, authorization="Bearer may") == (401, 401, 401)
    assert statuses(api, authorization="Bearer may-read", host="a.example") == (200, 200, 401)
    assert statuses(api, authorization="bearer may-write") == (401, 401, 202)


def test_with_tokens_only_probes_and_pages_are_open(connect, tokens):
    api = connect()
    opened = {
        path
        for path, methods in api.get("/openapi.json").json()["paths"].items()
        for method in methods
        if api.request(method, path.format(name="stream-linreg", version=1)).status_code != 401
    }
    assert opened == PROBES
    assert all(api.get(page).is_success for page in ("/", "/docs", "/static/dashboard.js"))
    assert api.get("/static/%2e%2e/access.py").status_code == 404


def test_one_token_never_leaves_the_other_side_open_to_the_network(connect, monkeypatch):
    monkeypatch.setenv(WRITE_TOKEN_VARIABLE, "may-write")
    assert statuses(connect(loopback=False)) == (403, 403, 401)
    assert statuses(connect()) == (200, 200, 401)
    monkeypatch.delenv(WRITE_TOKEN_VARIABLE)
    monkeypatch.setenv(PREDICT_TOKEN_VARIABLE, "may-read")
    assert statuses(connect(), authorization="Bearer may-read") == (200, 200, 403)


def test_a_token_comes_from_a_file_as_editors_save_it(connect, tmp_path):
    file = tmp_path / "token"
    file.write_bytes(b"\xef\xbb\xbfmay-write\r\n")
    assert statuses(connect(write_token_file=file), authorization="Bearer may-write")[2] == 202
    with pytest.raises(StreamLinregError, match="must differ"):
        connect(write_token_file=file, predict_token_file=file)
    file.write_text("\n")
    with pytest.raises(StreamLinregError, match="--write-token-file"):
        connect(write_token_file=file)


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://other.example"},
        {"origin": "http://127.0.0.1:9999"},
        {"origin": "null"},
        {"sec_fetch_site": "cross-site", "sec_fetch_dest": "script"},
        {"sec_fetch_site": "same-site", "sec_fetch_dest": "iframe"},
        {"host": "rebound.example:8000", "origin": "http://rebound.example:8000"},
        {"host": "127.0.0.1.rebound.example", "sec_fetch_site": "same-origin"},
    ],
)
def test_other_origins_can_neither_read_nor_write(api, headers):
    assert statuses(api, **headers) == (403, 403, 403)


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "localhost:8000", "origin": "http://localhost:8000"},
        {"host": "[::1]:8000", "sec_fetch_site": "same-origin"},
        {"host": "api:8000"},
        {"host": "Models.example", "origin": "https://models.example", "sec_fetch_site": "none"},
    ],
)
def test_the_server_is_reached_by_its_own_names(connect, headers):
    assert statuses(connect(allowed_hosts="a.example, models.example"), **headers) == (
        200,
        200,
        202,
    )


def test_a_link_from_another_site_opens_the_dashboard_but_a_form_does_not_write(api):
    headers = {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}
    assert api.get("/", headers=headers).is_success
    assert api.post("/rows", json=BODY, headers=headers).status_code == 403
