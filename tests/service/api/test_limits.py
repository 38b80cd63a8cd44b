import json
import tracemalloc

import pytest

from stream_linreg.model.snapshot import Field, Snapshot
from stream_linreg.service.api.bodies import MAX_BODY_BYTES, MAX_ROWS
from tests.service.api.helpers import HOUSE

ROUTES = ["/predict", "/rows"]


def body_of(row, count):
    return b'{"rows":[%b]}' % b",".join([row] * count)


@pytest.mark.parametrize("route", ROUTES)
def test_the_largest_request_is_taken(api, trained, route):
    row = json.dumps(HOUSE | {"price": 1, "note": "x" * 250}).encode()
    body = body_of(row, MAX_ROWS)
    assert len(body) > 15_000_000
    assert api.post(route, content=body).is_success


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("make", "status"),
    [
        (lambda: b" " * (MAX_BODY_BYTES + 1), 413),
        (lambda: iter([b" " * (MAX_BODY_BYTES + 1)]), 413),
        (lambda: body_of(b'{"area":NaN}', MAX_ROWS + 1), 413),
        (lambda: body_of(b"{}", 2_000_000), 413),
        (lambda: body_of(b"1", 2_000_000), 422),
        (lambda: body_of(b'{"a":[%b]}' % b",".join([b"[]"] * 2_000_000), 1), 413),
        (lambda: body_of(b'{"a":' * 100_000 + b"1" + b"}" * 100_000, 1), 422),
        (lambda: body_of(b'{"%b":1}' % (b"n" * 1000), 1), 422),
    ],
    ids=["bytes", "chunked", "rows", "empty rows", "no rows", "arrays", "nesting", "name"],
)
def test_past_a_limit_the_refusal_takes_little_memory(api, trained, route, make, status):
    body = make()
    tracemalloc.start()
    try:
        reply = api.post(route, content=body)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert reply.status_code == status
    assert peak < 3 * MAX_BODY_BYTES


def test_few_values_cannot_ask_for_a_huge_matrix(api, shelf):
    fields = [Field(f"x{n}", "number") for n in range(2000)]
    shelf.publish(Snapshot(rows=1, label="y", intercept=0, coefficients={}, fields=fields))
    assert api.post("/predict", content=body_of(b'{"x0":1}', 20_000)).status_code == 413
    assert api.post("/predict?explain=1", content=body_of(b'{"x0":1}', 1000)).status_code == 413
    reply = api.post("/predict", content=body_of(b'{"x0":1}', 1000))
    assert reply.json()["missing"]["x1"] == list(range(100))


@pytest.mark.parametrize("route", [*ROUTES, "/v2/models/stream-linreg/infer"])
@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{bad",
        b"\xff\xfe",
        b"[]",
        b'{"area": 1}',
        b'{"rows": {}}',
        b'{"rows":[{"\\ud800":1}]}',
    ],
)
def test_a_malformed_body_is_explained(api, trained, route, body):
    reply = api.post(route, content=body)
    status, key = (400, "error") if "v2" in route else (422, "detail")
    assert reply.status_code == status
    assert len(reply.json()[key]) > 20


@pytest.mark.parametrize("route", ROUTES)
def test_json_is_read_as_curl_and_windows_tools_send_it(api, trained, route):
    body = json.dumps({"rows": [HOUSE | {"price": 1}]})
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert api.post(route, content=body.encode("utf-8-sig"), headers=form).is_success
    assert api.post(route, content=body, headers={"Content-Encoding": "gzip"}).status_code == 415
