"""The `score` command."""

import signal
import sys
import threading
from contextlib import closing

from stream_linreg.cli.batch import named_model
from stream_linreg.cli.kafka_flags import KafkaFlags
from stream_linreg.errors import StreamLinregError


def score(
    *,
    topic: str,
    output_topic: str,
    store: str | None = None,
    model: str | None = None,
    schema_registry: str | None = None,
    until_idle: bool = False,
    kafka: KafkaFlags | None = None,
) -> None:
    """Copy a topic's rows to another, each with a prediction, exactly once.

    Parameters
    ----------
    topic
        The rows to score.
    output_topic
        Gets each row with `prediction` and `version`. Bad messages go to OUTPUT-TOPIC.rejected.
    store
        Score with this store's served model, and follow it as it changes.
    model
        Score with this snapshot file instead.
    schema_registry
        The Schema Registry's URL, for Avro messages.
    until_idle
        Exit once all rows are scored.
    """
    if not (kafka and kafka.kafka):
        raise StreamLinregError("scoring reads and writes Kafka topics: add --kafka HOST:PORT")
    if not (model or store):
        raise StreamLinregError("say which model scores: --store DIR, or --model model.json")

    from stream_linreg.service.logs import configure_logs
    from stream_linreg.service.scoring import ServedModel, StreamScorer
    from stream_linreg.store.store import Store

    configure_logs("scorer")
    # A commit is many round trips, and each would wait its turn behind the scoring thread.
    sys.setswitchinterval(0.0005)
    fixed = named_model(model) if model else None
    current_model = ServedModel(Store(store)) if store and not fixed else lambda: fixed
    with closing(
        StreamScorer(kafka, topic, output_topic, current_model, schema_registry)
    ) as scorer:
        stop = threading.Event()

        def stop_after_this_commit(number: int, _frame: object) -> None:
            signal.signal(number, signal.SIG_DFL)  # A second signal does not wait.
            stop.set()

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, stop_after_this_commit)
        scorer.run(stop, until_idle)
    totals = scorer.totals
    print(f"wrote {totals.written:,} rows, rejected {totals.rejected:,} messages", file=sys.stderr)
