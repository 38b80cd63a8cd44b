"""Each fault is dealt, shown to have struck, and then mended as an operator would."""

import resource
import signal
import time
import uuid
from functools import partial

import psutil
from kafka.admin import ConfigResource

from tests.chaos.deployment import PARTITIONS
from tests.chaos.oracle import Reader
from tests.chaos.saboteur import STEPS
from tests.chaos.traffic import good_row, producer
from tests.processes import eventually


def kill(deployment, chance):
    deployment.replace(chance.choice(deployment.workers))


def kill_all(deployment, chance):
    for worker in list(deployment.workers):
        deployment.replace(worker)


def kill_at(step, deployment, chance):
    (deployment.orders / f"SIGKILL {step}").touch()
    (dead,) = eventually(lambda: [worker for worker in deployment.workers if not worker.is_running])
    assert dead.wait() == -signal.SIGKILL, dead.stderr
    deployment.replace(dead)


def freeze(deployment, chance):
    chance.choice(deployment.workers).process.send_signal(signal.SIGSTOP)
    _wake_zombie(deployment)


def freeze_at(step, deployment, chance):
    (deployment.orders / f"SIGSTOP {step}").touch()
    _wake_zombie(deployment)


def _wake_zombie(deployment):
    """It wakes with work in hand that the others have long since redone."""
    processes = [psutil.Process(worker.process.pid) for worker in deployment.workers]
    (zombie,) = eventually(lambda: [p for p in processes if p.status() == psutil.STATUS_STOPPED])
    deployment.wait_until_learned()
    zombie.resume()


def join_and_leave(deployment, chance):
    leaver, joiner = chance.choice(deployment.workers), deployment.add_worker()
    deployment.wait_for(lambda: '"learning"' in joiner.stderr)
    assert leaver.stop() == 0, leaver.stderr
    deployment.workers.remove(leaver)


def restart_broker(deployment, chance):
    chance.choice([deployment.broker.stop, deployment.broker.kill])()
    deployment.broker.start()


def abort_transaction(deployment, chance):
    sender = producer(deployment.broker.address, **{"transactional.id": uuid.uuid4().hex})
    sender.init_transactions(60)
    for end in (sender.abort_transaction, sender.commit_transaction, sender.abort_transaction):
        sender.begin_transaction()
        for partition in chance.choices(range(PARTITIONS), k=50):
            row = good_row(chance, partition)
            sender.produce(deployment.topic, row, uuid.uuid4().hex, partition)
        sender.flush(60)
        end(60)


def compact(deployment, chance):
    """Records vanish from the middle of the log before any worker has read them."""
    for worker in deployment.workers:
        worker.process.send_signal(signal.SIGSTOP)
    time.sleep(1)  # Until the fetches that were under way have been answered.
    sender, key = producer(deployment.broker.address), uuid.uuid4().hex.encode()
    start = deployment.oracle.catch_up()[0]
    for _ in range(20):
        sender.produce(deployment.topic, good_row(chance, 0), key, 0)
        sender.flush(60)
    _configure(deployment, {"segment.ms": "300", "min.cleanable.dirty.ratio": "0"})

    def is_compacted():
        reader = Reader(deployment.broker.address, deployment.topic, 1)
        reader.ends[0] = start
        return sum(record.key() == key for record in reader.read_on()) == 1

    eventually(is_compacted)
    _configure(deployment, {"segment.ms": "86400000"})
    for worker in deployment.workers:
        worker.process.send_signal(signal.SIGCONT)


def damage_checkpoints(how, deployment, chance):
    """The newest file of every writer is damaged, and all workers must start from the store."""
    for worker in deployment.workers:
        worker.kill()
    files = sorted((deployment.files / "checkpoints").iterdir())
    for file in {file.stem: file for file in files if not file.stem.endswith(".0")}.values():
        data = bytearray(file.read_bytes())
        if how == "torn":
            del data[chance.randrange(len(data) + 1) - 1 :]
        elif data:
            data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
        file.write_bytes(data)
    kill_all(deployment, chance)
    deployment.wait_for(lambda: any("is damaged" in w.stderr for w in deployment.workers))


def fill_store(deployment, chance):
    """A limit on file size makes writes stop partway and fail, as on a full disk."""
    _, hard = before = resource.getrlimit(resource.RLIMIT_FSIZE)
    for worker in deployment.workers:
        resource.prlimit(worker.process.pid, resource.RLIMIT_FSIZE, (200, hard))
    _sit_out_outage(deployment)
    for worker in deployment.workers:
        resource.prlimit(worker.process.pid, resource.RLIMIT_FSIZE, before)


def cut_off_store(deployment, chance):
    def point_at(target):
        draft = deployment.link.with_name("new-link")
        draft.symlink_to(target)
        draft.replace(deployment.link)

    point_at(deployment.files / "store.json")
    _sit_out_outage(deployment)
    point_at(deployment.files)


def _sit_out_outage(deployment):
    def newest():
        return max((deployment.files / "versions").iterdir())

    time.sleep(1)
    stuck = newest()
    time.sleep(1)
    assert newest() == stuck, "the store was meant to be out of use"


def _configure(deployment, settings):
    with deployment.broker.admin() as admin:
        configs = {"cleanup.policy": "compact"} | settings
        admin.alter_configs([ConfigResource("TOPIC", deployment.topic, configs)])


FAULTS = {
    "kill -9": kill,
    "kill -9 of all workers": kill_all,
    **{f"kill -9 at {step}": partial(kill_at, step) for step in STEPS},
    "SIGSTOP past the session timeout": freeze,
    **{f"SIGSTOP at {step}": partial(freeze_at, step) for step in STEPS if "synced" in step},
    "join and leave": join_and_leave,
    "broker restart": restart_broker,
    "aborted transactions": abort_transaction,
    "compaction": compact,
    "torn checkpoints": partial(damage_checkpoints, "torn"),
    "corrupt checkpoints": partial(damage_checkpoints, "corrupt"),
    "unreachable store": cut_off_store,
    # Only Linux can set a limit on another process.
    **({"full store": fill_store} if hasattr(resource, "prlimit") else {}),
}
