"""Setting a worker up, and ending it cleanly."""

import dataclasses
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from threadpoolctl import threadpool_limits

from stream_linreg.errors import StreamLinregError
from stream_linreg.options import ModelOptions
from stream_linreg.rows.features import bind_formula
from stream_linreg.service.decoding import learning_decoder
from stream_linreg.service.worker.batch_fit import BatchFit, read_batch_fit
from stream_linreg.service.worker.generations import WAYS_PAST_A_GAP, Generations
from stream_linreg.service.worker.joining import join_rules
from stream_linreg.service.worker.loop import Worker
from stream_linreg.service.worker.pulse import Pulse
from stream_linreg.service.worker.rejects import Rejects
from stream_linreg.service.worker.settings import LearnSettings
from stream_linreg.store.records import JoinRules, Origin
from stream_linreg.store.status import read_status
from stream_linreg.store.store import Store
from stream_linreg.training.learner import Learner
from stream_linreg.transport.interface import OffsetGoneError, TopicGoneError
from stream_linreg.transport.opening import open_dead_letters, open_source
from stream_linreg.transport.settings import KafkaSettings


def work(
    options: ModelOptions,
    kafka: KafkaSettings,
    settings: LearnSettings,
    must_stop: Callable[[], bool],
) -> None:
    if settings.topic and not kafka.kafka:
        raise StreamLinregError("--topic needs a broker: add --kafka HOST:PORT")
    fit = read_batch_fit(settings.init, options, settings.id) if settings.init else None
    options = fit.options if fit else options
    bind_formula(options.formula or "", None)
    # Before joining the group, where a slow start would hold up the other workers.
    Learner(options, {}, ["warm-up"]).warm_up()
    # Matrices are small and workers scale by process. Idle BLAS threads would only spin.
    with threadpool_limits(1):
        while not _work_until_gap(options, kafka, settings, fit, must_stop):
            settings = dataclasses.replace(settings, rebuild=False)


def _work_until_gap(
    options: ModelOptions,
    kafka: KafkaSettings,
    settings: LearnSettings,
    fit: BatchFit | None,
    must_stop: Callable[[], bool],
) -> bool:
    """False if the worker has met a gap that it may pass, and must open the log anew."""
    store = Store(settings.store)
    origin = _origin(store, kafka, settings, join_rules(settings, options))
    topics, group = origin.all_topics, origin.group or ""
    letters = partial(open_dead_letters, kafka, settings.store, origin.dead_letter_topic)
    with (
        closing(
            open_source(kafka, settings.store, topics, group, merged=bool(origin.join))
        ) as source,
        closing(Rejects(letters, read_status(store).recent_rejected)) as rejects,
    ):
        generations = Generations(store, source, origin, options, settings, fit)
        decoder = learning_decoder(options, settings.schema_registry, settings.id)
        pulse = Pulse(store)
        worker = Worker(store, source, generations, options, decoder, rejects, pulse)
        try:
            try:
                worker.run(must_stop, settings.until_idle)
            except (OffsetGoneError, TopicGoneError) as gap:
                with suppress(StreamLinregError):
                    worker.finish_round()
                if not settings.accept_gap:
                    raise StreamLinregError(f"{gap}: {WAYS_PAST_A_GAP}") from None
                if isinstance(gap, OffsetGoneError):
                    generations.pass_gap(worker.generation, gap)
                return False
        except StreamLinregError as error:
            pulse.fail(str(error))
            worker.beat("failed")
            raise
        worker.beat("stopped")
    return True


def _origin(
    store: Store, kafka: KafkaSettings, settings: LearnSettings, join: JoinRules | None
) -> Origin:
    store_id = store.claim()
    if not kafka.kafka:
        return Origin(join=join)
    # Two stores that shared a group would each learn only some of the partitions.
    group = settings.group or f"stream-linreg-{store_id}"
    letters = settings.dead_letter_topic or f"{group}.rejected"
    return Origin(kafka.kafka, tuple(sorted(set(settings.topic))), group, letters, join)
