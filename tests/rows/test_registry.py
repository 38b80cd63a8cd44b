import io
import json
import threading
from dataclasses import replace
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer
from uuid import UUID

import fastavro
import pytest

from stream_linreg.rows.decoder import Decoder, RegistryUnavailableError
from stream_linreg.rows.messages import Messages
from tests.rows.reading import as_rows, decode


def record(name, **fields):
    members = [{"name": key, "type": kind} for key, kind in fields.items()]
    return {"type": "record", "name": name, "fields": members}


MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 4}
FIRST = record("Sale", x="double", y="long")
SECOND = record("Sale", x="double", y=MONEY, city=["null", "string"])
GUID = UUID(int=7)
ANSWERS = {
    "/schemas/ids/1": {"schema": json.dumps(FIRST)},
    "/schemas/ids/2": {"schema": json.dumps(SECOND)},
    "/schemas/ids/3": {"schema": "{}", "schemaType": "JSON"},
    "/schemas/ids/4": {"schema": "", "schemaType": "PROTOBUF"},
    "/schemas/ids/5": {
        "schema": json.dumps(record("Outer", sale="Sale")),
        "references": [{"name": "Sale", "subject": "sales", "version": 1}],
    },
    "/subjects/sales/versions/1": {"schema": json.dumps(FIRST)},
    f"/schemas/guids/{GUID}": {"schema": json.dumps(FIRST)},
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        status, answer = (
            (200, ANSWERS[self.path]) if self.path in ANSWERS else (404, {"error_code": 40403})
        )
        if self.server.outage:
            status, answer = self.server.outage, {}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def registry():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.outage = 0, None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def frame(schema_id):
    return b"\0" + schema_id.to_bytes(4, "big")


def avro(schema, **row):
    sink = io.BytesIO()
    fastavro.schemaless_writer(sink, schema, row)
    return sink.getvalue()


SALE = avro(FIRST, x=1.5, y=2)


def test_json_and_two_avro_versions_share_a_topic(registry):
    messages = [
        frame(1) + SALE,
        frame(2) + avro(SECOND, x=3, y=Decimal("0.2346"), city="Oslo"),
        frame(3) + b'{"x": 4}',
        b"\1" + GUID.bytes + SALE,
        frame(5) + SALE,
    ]
    decoded = decode(messages * 10, registry_url=registry.url)
    assert as_rows(decoded.columns) == 10 * [
        {"x": 1.5, "y": 2},
        {"x": 3, "y": 0.2346, "city": "Oslo"},
        {"x": 4},
        {"x": 1.5, "y": 2},
        {"sale.x": 1.5, "sale.y": 2},
    ]
    assert registry.requests == 6


def test_the_id_may_come_in_a_header(registry):
    messages = replace(Messages.of([SALE, b'{"x": 4}']), schema_ids=[b"\1" + GUID.bytes, None])
    decoded = Decoder(registry_url=registry.url).decode(messages)
    assert as_rows(decoded.columns) == [{"x": 1.5, "y": 2}, {"x": 4}]


@pytest.mark.parametrize("status", [503, 401, 404])
def test_an_outage_rejects_nothing_and_the_retry_succeeds(registry, status):
    decoder, messages = Decoder(registry_url=registry.url), Messages.of([frame(1) + SALE])
    registry.outage = status
    with pytest.raises(RegistryUnavailableError, match=str(status)):
        decoder.decode(messages)
    registry.outage = None
    assert len(decoder.decode(messages).columns) == 1


def test_a_stopped_registry_is_an_outage_that_shows_no_password(registry):
    registry.shutdown()
    registry.server_close()
    with pytest.raises(RegistryUnavailableError) as caught:
        decode([frame(1) + SALE], registry_url=registry.url.replace("//", "//me:secret@"))
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (frame(9) + SALE, "no schema 9"),
        (frame(4) + b"\0\x08\x01", "PROTOBUF"),
        (frame(1) + SALE[:-3], "not an Avro record"),
        (frame(1) + SALE + b"more", "not an Avro record"),
    ],
)
def test_bad_framed_messages_are_rejected(registry, message, reason):
    decoded = decode([message] * 3, registry_url=registry.url)
    assert [reason in given for _, given in decoded.rejected] == [True] * 3
    assert registry.requests == 1


def test_framed_json_needs_no_registry_but_avro_does():
    decoded = decode([frame(3) + b'{"x": 4}', frame(1) + SALE])
    assert as_rows(decoded.columns) == [{"x": 4}]
    assert "registry" in decoded.rejected[0][1]
