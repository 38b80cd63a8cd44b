from stream_linreg.store.lineage import rewind
from stream_linreg.store.store import Store
from tests.processes import Command, eventually
from tests.service.api.helpers import serving
from tests.service.joining.halves import halves_of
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


def test_two_replicas_on_a_bucket_answer_alike_and_take_late_labels(broker, bucket_url):
    topic, first, rows = broker.create_topic(2), make_rows(50), make_rows(3000, seed=1)
    features, labels = halves_of(rows)
    settings = {"broker": broker, "topic": (topic,), "id": "id"}
    broker.produce(topic, encoded(first))
    learn(bucket_url, **settings)
    with serving(bucket_url) as one, serving(bucket_url) as other:

        def answers():
            return [api.post("/predict", json={"rows": first}).json() for api in (one, other)]

        before = answers()
        assert before[0] == before[1]
        assert one.post("/predict", json={"rows": features}).status_code == 200
        learn(bucket_url, **settings)
        assert Store(bucket_url).objects.names("waiting")
        assert other.post("/labels", json={"rows": labels}).status_code == 202
        snapshot = learn(bucket_url, **settings)
        eventually(lambda: {each["version"] for each in answers()} == {snapshot["version"]})
        after = answers()
        assert after[0] == after[1]
        assert after[0]["predictions"] != before[0]["predictions"]
        assert one.get("/snapshot").json() == other.get("/snapshot").json() == snapshot
        assert one.get("/status").json()["late_labels"]["joined"] == 3000
    assert_is_batch_fit(snapshot, first + rows)
