from stream_linreg.store.lineage import rewind
from stream_linreg.store.store import Store
from tests.processes import Command, eventually
from tests.service.worker.helpers import (
    assert_is_batch_fit,
    encoded,
    learn,
    make_rows,
    served,
    status,
)


def test_workers_share_a_bucket_through_a_kill_and_a_rewind(broker, bucket_url, s3_server):
    topic, rows = broker.create_topic(2), make_rows(600)
    command = ["learn", "--label", "y", "--kafka", broker.address, "--topic", topic]
    command += ["--store", bucket_url, "--session-timeout", 2]

    def produce(stretch):
        for partition in (0, 1):
            broker.produce(topic, encoded(stretch[partition::2]), partition=partition)

    def is_shared():
        return [len(worker.partitions) for worker in status(bucket_url).workers] == [1, 1]

    with Command(*command) as one, Command(*command) as other:
        eventually(is_shared, watching=[one, other])
        produce(rows[:200])
        eventually(lambda: status(bucket_url).rows_learned == 200, watching=[one, other])
        good = served(bucket_url)["version"]
        produce(rows[200:400])
        one.kill()
        eventually(lambda: status(bucket_url).rows_learned == 400, watching=[other])
        assert other.stop() == 0
        assert s3_server["AWS_SECRET_ACCESS_KEY"] not in other.stderr
    assert_is_batch_fit(served(bucket_url), rows[:400])

    rewind(Store(bucket_url), good)
    produce(rows[400:])
    assert_is_batch_fit(learn(bucket_url, broker=broker, topic=(topic,)), rows[:200] + rows[400:])
