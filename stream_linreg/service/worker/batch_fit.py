"""`--init`: carrying on from a batch fit."""

import hashlib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from stream_linreg.errors import StreamLinregError
from stream_linreg.model.snapshot import Snapshot
from stream_linreg.options import ModelOptions
from stream_linreg.store.checkpoint_file import Checkpoint
from stream_linreg.store.records import Position
from stream_linreg.training.encoding import encode_state
from stream_linreg.training.state import PartitionState

_STREAM_OWN = ("forget", "optimizer")


class BatchFit(NamedTuple):
    digest: str
    checkpoint: Checkpoint
    """Its rows, as a partition that nobody owns."""
    options: ModelOptions
    """The fit's, with those that the user gave for the stream."""


def read_batch_fit(path: Path, given: ModelOptions, id_field: str | None) -> BatchFit:
    snapshot = Snapshot.from_json(path.read_bytes())
    if any(field.name == id_field for field in snapshot.fields):
        raise StreamLinregError(
            f"{path} has the id {id_field!r} as a feature: fit again with --ignore {id_field}"
        )
    defaults = asdict(ModelOptions(label=""))
    taken: dict[str, Any] = {}
    for name, default in defaults.items():
        mine, fitted = getattr(given, name), snapshot.options.get(name, default)
        fitted = tuple(fitted) if isinstance(fitted, list) else fitted
        if name in _STREAM_OWN or mine == fitted:
            continue
        if mine == default:
            taken[name] = fitted
        elif name in given.state_defining():
            raise StreamLinregError(
                f"{path} was fitted {contrast(name, fitted, mine)}: give the same, or fit again"
            )
    options = replace(given, **taken)
    state = encode_state(PartitionState.from_snapshot(snapshot, options))
    digest = hashlib.sha256(snapshot.state or b"").hexdigest()[:16]
    return BatchFit(digest, Checkpoint(Position("", "init", 0, 0), state), options)


def contrast(name: str, stored: object, given: object) -> str:
    then, now = _as_flag(name, stored), _as_flag(name, given)
    return f"with {then}, {'and now there is' if now.startswith('no ') else 'not'} {now}"


def _as_flag(name: str, value: object) -> str:
    """An option as the user would have typed it."""
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    if isinstance(value, list | tuple):
        value = ",".join(value) or None
    return f"no --{flag}" if value is None else f"--{flag} {value}"
