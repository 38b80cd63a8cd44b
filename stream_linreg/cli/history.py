"""Commands on what a store has kept."""

import sys
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from stream_linreg.cli.kafka_flags import KafkaFlags
from stream_linreg.errors import StreamLinregError

if TYPE_CHECKING:
    from stream_linreg.store.store import Store

_NO_KAFKA = KafkaFlags()


def snapshot(*, store: str, at: int | None = None) -> None:
    """Write the served snapshot to standard output.

    Parameters
    ----------
    store
        The learner's store.
    at
        A kept version to write instead.
    """
    opened = _open(store)
    served = opened.served() if at is None else None
    sys.stdout.buffer.write(served[1] if served else opened.require(at or 0))


def pin(to: int, *, store: str) -> None:
    """Serve one version until `unpin`, while learning goes on.

    Parameters
    ----------
    to
        The version, as /snapshots lists them.
    store
        The learner's store.
    """
    _open(store).pin(to)
    print(f"Serving version {to} until `stream-linreg unpin`.")


def unpin(*, store: str) -> None:
    """Serve the latest version again.

    Parameters
    ----------
    store
        The learner's store.
    """
    _open(store).unpin()
    print("Serving the latest version.")


def rewind(*, to: int, store: str, resume_at: int | None = None) -> None:
    """Go back to what a version had learned, and skip the rows that came after it.

    Parameters
    ----------
    to
        The last good version.
    store
        The learner's store. Running workers follow by themselves.
    resume_at
        Skip only as far as this version had read, and learn the rest again. By default the latest.
    """
    from stream_linreg.store import lineage

    opened = _open(store)
    version, skipped = lineage.rewind(opened, to, resume_at)
    print(f"Version {version} goes on from version {to}, and skips {skipped:,} offsets.")
    if pinned := opened.head().pinned:
        print(f"Version {pinned} is still served until `stream-linreg unpin`.")


def rejected(*, store: str, limit: int = 100, kafka: KafkaFlags = _NO_KAFKA) -> None:
    """List the newest rejected messages as JSON Lines, oldest first.

    Parameters
    ----------
    store
        The learner's store, which knows the brokers and the dead-letter topic.
    limit
        How many to list, up to 10,000.
    """
    import json

    from stream_linreg.transport.opening import open_dead_letters

    if (generation := _open(store).generation()) is None:
        return
    origin = generation.origin
    settings = replace(kafka, kafka=origin.kafka and (kafka.kafka or origin.kafka))
    with closing(open_dead_letters(settings, store, origin.dead_letter_topic)) as letters:
        for letter in letters.recent(limit):
            entry = {
                "topic": letter.partition.topic,
                "partition": letter.partition.number,
                "offset": letter.offset,
                "timestamp": letter.timestamp,
                "reason": letter.reason,
                "message": letter.message.decode(errors="backslashreplace"),
            }
            # As ASCII, so that no message can steer the terminal.
            print(json.dumps(entry))


def _open(where: str) -> "Store":
    from stream_linreg.store.store import Store

    store = Store(where)
    if not store.exists():
        raise StreamLinregError(
            f"there is no store at {where}: check --store, or run `learn` first"
        )
    return store
