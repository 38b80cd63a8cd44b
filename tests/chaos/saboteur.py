"""The real command, in a process that signals itself at a chosen step of making work durable.

An empty file named after a signal and a step, in the folder $SABOTAGE_ORDERS, is an order. The
first worker to reach that step takes it.
With $SABOTAGE_OFFSETS, workers also resume one record early.
"""

import os
import signal
from contextlib import suppress
from pathlib import Path

STEPS = (
    "letters: before",
    "letters: kept",
    "checkpoint: half written",
    "checkpoint: synced",
    "checkpoint: linked",
    "checkpoint: complete",
    "version: half written",
    "version: synced",
    "version: linked",
    "version: complete",
    "thinning: halfway",
)


def reach(step, last_act=lambda: None):
    for sent in (signal.SIGKILL, signal.SIGSTOP):
        with suppress(FileNotFoundError):
            Path(os.environ["SABOTAGE_ORDERS"], f"{sent.name} {step}").unlink()
            last_act()
            os.kill(os.getpid(), sent)


def arm():
    from stream_linreg.store.objects import Folder
    from stream_linreg.transport.kafka_dead_letters import KafkaDeadLetters

    create, delete, keep = Folder.create, Folder.delete, KafkaDeadLetters.keep
    link, fsync = os.link, os.fsync
    writing = [""]

    def creating(self, key, data):
        writing[0] = key.partition("/")[0].removesuffix("s")
        created = create(self, key, data)
        reach(f"{writing[0]}: complete")
        return created

    def syncing(descriptor):
        if Path(f"/dev/fd/{descriptor}").is_file():
            half = os.fstat(descriptor).st_size // 2
            reach(f"{writing[0]}: half written", lambda: os.ftruncate(descriptor, half))
        fsync(descriptor)

    def linking(source, target):
        reach(f"{writing[0]}: synced")
        link(source, target)
        reach(f"{writing[0]}: linked")

    def deleting(self, keys):
        delete(self, keys[: len(keys) // 2])
        if len(keys) > 1:
            reach("thinning: halfway")
        delete(self, keys[len(keys) // 2 :])

    def keeping(self, letters):
        reach("letters: before")
        keep(self, letters)
        reach("letters: kept")

    Folder.create, Folder.delete, KafkaDeadLetters.keep = creating, deleting, keeping
    os.link, os.fsync = linking, syncing


def break_offsets():
    """The classic slip: taking the offset of the last record read for that of the next."""
    from stream_linreg.transport.kafka_source import KafkaSource

    seek = KafkaSource.seek
    KafkaSource.seek = lambda self, at: seek(self, {p: max(0, at[p] - 1) for p in at})


if __name__ == "__main__":
    from stream_linreg.cli.app import main

    arm()
    if os.environ.get("SABOTAGE_OFFSETS"):
        break_offsets()
    main()
