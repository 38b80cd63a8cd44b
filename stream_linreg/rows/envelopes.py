"""Kafka Connect and Debezium wrap rows. This takes them out."""

import base64
from collections.abc import Collection
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

from stream_linreg.rows.limits import ContentError

_EPOCH = datetime(1970, 1, 1)
_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_VARIABLE_DECIMAL = "io.debezium.data.VariableScaleDecimal"
_DATES = ("org.apache.kafka.connect.data.Date", "io.debezium.time.Date")
_TICKS_PER_SECOND = {
    "org.apache.kafka.connect.data.Timestamp": 10**3,
    "io.debezium.time.Timestamp": 10**3,
    "io.debezium.time.MicroTimestamp": 10**6,
    "io.debezium.time.NanoTimestamp": 10**9,
}
_NO_OLD_ROW = (
    "without its whole old row, which therefore stays learned: have the database log it "
    "(Postgres: ALTER TABLE ... REPLICA IDENTITY FULL; MySQL: binlog_row_image=FULL)"
)


def may_be_envelope(keys: Collection[str]) -> bool:
    """Whether an object with these keys, or some of them, could be more than a plain row."""
    return (
        ("payload" in keys and "schema" in keys)
        or ("op" in keys and ("after" in keys or "before" in keys))
        or "__deleted" in keys
        or "__op" in keys
    )


def unwrap(value: Any, label: str | None) -> list[tuple[Any, bool]]:
    """The rows that a decoded value stands for, each with whether it is taken back.

    A wrapped tombstone has none.
    """
    if type(value) is not dict or not may_be_envelope(value):
        return [(value, False)]
    if "__deleted" in value or "__op" in value:
        return _flattened_change(value, label)
    if label is not None and _lookup(value, label) is not None:
        return [(value, False)]
    if value.keys() == {"schema", "payload"} and isinstance(value["schema"], dict | None):
        if value["payload"] is None:
            return []
        try:
            payload = _apply_schema(value["payload"], value["schema"] or {})
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            raise ContentError("the Connect payload does not match its schema") from None
        return unwrap(payload, label)
    images = (value.get("before"), value.get("after"))
    if isinstance(value.get("op"), str) and all(isinstance(row, dict | None) for row in images):
        return _change(value, label)
    return [(value, False)]


def _change(event: dict[str, Any], label: str | None) -> list[tuple[Any, bool]]:
    operation, old, new = event["op"], event.get("before"), event.get("after")
    if operation in ("c", "r", "u") and new is None:
        raise ContentError("the change event has no 'after' row")
    if operation in ("c", "r"):
        return [(new, False)]
    if operation == "u":
        if not old or not old.keys() >= new.keys() or _is_key_only(old, label):  # type: ignore[union-attr]
            raise ContentError(f"an update came {_NO_OLD_ROW}")
        # An old row with no label was never learned.
        return [(old, True), (new, False)] if _has_label(old, label) else [(new, False)]
    if operation == "d":
        source = event.get("source")
        postgres = isinstance(source, dict) and source.get("connector") == "postgresql"
        return _deletion(old or {}, label, zero_filled=postgres)
    if operation == "t":
        raise ContentError("the table was truncated, but its rows stay learned: use a new store")
    raise ContentError(f"the change event has op {operation[:20]!r}, which carries no row")


def _flattened_change(event: dict[str, Any], label: str | None) -> list[tuple[Any, bool]]:
    """An event after Debezium's ExtractNewRecordState, which adds fields that start with __."""
    row = {name: value for name, value in event.items() if not name.startswith("__")}
    if event.get("__deleted") in ("true", True) or event.get("__op") == "d":
        return _deletion(row, label, zero_filled=True)
    if event.get("__op") == "u":
        raise ContentError(
            "a flattened update has no old row, which therefore stays learned: "
            "remove the ExtractNewRecordState transform"
        )
    return [(row, False)]


def _deletion(
    old: dict[str, Any], label: str | None, *, zero_filled: bool
) -> list[tuple[Any, bool]]:
    # Beside the key, Postgres' connector may fill NOT NULL columns with 0 or "".
    only_filler = zero_filled and sum(map(bool, old.values())) <= 1
    if only_filler or _is_key_only(old, label) or not _has_label(old, label):
        raise ContentError(f"a delete came {_NO_OLD_ROW}")
    return [(old, True)]


def _is_key_only(old: dict[str, Any], label: str | None) -> bool:
    if label is not None and _has_label(old, label):
        return False
    filled = sum(value is not None for value in old.values())
    return filled <= max(1, len(old) / 2)


def _has_label(row: dict[str, Any], label: str | None) -> bool:
    return label is None or _lookup(row, label) is not None


def _lookup(row: Any, name: str) -> Any:
    """The value under a plain or dotted name, or None."""
    if name in row:
        return row[name]
    for key in name.partition("[")[0].split("."):
        row = row.get(key) if isinstance(row, dict) else None
    return row


def _apply_schema(value: Any, schema: dict[str, Any]) -> Any:
    """Read the logical types that Connect writes as base64 or as counts since 1970."""
    name = schema.get("name")
    if value is None:
        return None
    if name == _DECIMAL and isinstance(value, str):
        return _decimal(value, schema["parameters"]["scale"])
    if name == _VARIABLE_DECIMAL:
        return _decimal(value["value"], value["scale"])
    if name in _DATES:
        return date(1970, 1, 1) + timedelta(days=value)
    if name in _TICKS_PER_SECOND:
        return _EPOCH + timedelta(seconds=value // _TICKS_PER_SECOND[name])
    if "fields" in schema:
        schemas = {member["field"]: member for member in schema["fields"]}
        return {key: _apply_schema(item, schemas.get(key, {})) for key, item in value.items()}
    if "items" in schema:
        return [_apply_schema(item, schema["items"]) for item in value]
    return value


def _decimal(text: str, scale: str | int) -> Decimal:
    unscaled = int.from_bytes(base64.b64decode(text, validate=True), "big", signed=True)
    if abs(int(scale)) > 1000:
        raise ValueError(scale)
    return Decimal(f"{unscaled}e{-int(scale)}")
