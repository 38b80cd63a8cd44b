"""Whether a worker may join the store's generation, and beginning the next when it must."""

import logging
from collections.abc import Iterable, Mapping

import msgspec
from msgspec.structs import replace

from stream_linreg.errors import StreamLinregError
from stream_linreg.options import ModelOptions
from stream_linreg.service.worker.batch_fit import BatchFit, contrast
from stream_linreg.service.worker.settings import LearnSettings
from stream_linreg.store.checkpoint_file import Checkpoint
from stream_linreg.store.checkpoints import Checkpoints
from stream_linreg.store.lineage import begin, moved
from stream_linreg.store.records import JOIN_POSITION, Generation, Origin, Position, partition_name
from stream_linreg.store.store import Store
from stream_linreg.transport.interface import OffsetGoneError, Partition, Source

_log = logging.getLogger(__name__)

WAYS_PAST_A_GAP = (
    "run `stream-linreg learn` with --accept-gap to keep what is learned and go on, "
    "or with --rebuild --from earliest to learn only what the topic holds now"
)


def name_of(partition: Partition, identities: Mapping[str, str]) -> str:
    return partition_name(partition.topic, identities[partition.topic], partition.number)


def unread(partition: Partition, identities: Mapping[str, str], offset: int) -> Checkpoint:
    """The checkpoint of a partition from which nothing has been learned."""
    topic, number = partition
    return Checkpoint(Position(topic, identities[topic], number, offset), b"")


def load_checkpoints(
    store: Store, generation: Generation, unusable: Iterable[str] = ()
) -> Checkpoints:
    checkpoints = Checkpoints(store.objects, generation, unusable)
    checkpoints.refresh()
    for name in generation.inherited:
        if name not in checkpoints.best and store.generation_number() == generation.number:
            raise StreamLinregError(
                f"every checkpoint of {name} is damaged or gone: "
                "rewind to a kept version, or run `stream-linreg learn --rebuild`"
            )
    return checkpoints


class Generations:
    def __init__(
        self,
        store: Store,
        source: Source,
        origin: Origin,
        options: ModelOptions,
        settings: LearnSettings,
        fit: BatchFit | None,
    ) -> None:
        self._store = store
        self._source = source
        self._origin = origin
        self._options = options
        self._settings = settings
        self._fit = fit
        self._identities = source.identities()

    def enter(self) -> Generation:
        """The generation for a worker that starts."""
        found = self._store.generation_number()
        while True:
            current = self._store.generation()
            if current is None:
                self._begin_afresh(None, "new store")
            elif current.number != found and not self._objection(current):
                return current
            elif self._store.head().latest is None and self._objection(current):
                # Nothing is learned yet, so a misspelt label can simply be put right.
                self._begin_afresh(current, "new options")
            elif self._settings.rebuild and (
                self._objection(current) or not self._is_rebuilding(current)
            ):
                self._begin_afresh(current, "rebuild")
            elif objection := (
                self._other_options(current)
                or self._other_topics(current)
                or (not self._settings.accept_gap and self._other_identity(current))
            ):
                raise StreamLinregError(objection)
            elif (current.identities, current.origin) != (self._identities, self._origin):
                self._carry_over(current, "new source", {})
            else:
                return current

    def follow(self) -> Generation:
        """The generation that someone else has begun while this worker ran."""
        current = self._store.generation()
        if current is None:
            raise StreamLinregError("the store was emptied while this worker ran: start it again")
        if self._objection(current):
            raise StreamLinregError(
                f"the store has moved on to other options or topics ({current.reason}): "
                "start this worker again with those"
            )
        return current

    def pass_gap(self, current: Generation, gone: OffsetGoneError) -> None:
        offset = gone.first if gone.wanted < gone.first else gone.end
        self._carry_over(current, "accepted gap", {gone.partition: offset})

    def _objection(self, generation: Generation) -> bool:
        return bool(self._other_options(generation)) or generation.identities != self._identities

    def _other_options(self, generation: Generation) -> str | None:
        way_out = "start with the same, add --rebuild to learn again, or use another --store"
        # An option that a later release added counts as left at its default.
        stored = ModelOptions(label="").state_defining() | generation.options
        stored["id"] = generation.origin.join and generation.origin.join.id
        for name, mine in (self._options.state_defining() | {"id": self._settings.id}).items():
            if msgspec.json.encode(mine) != msgspec.json.encode(stored[name]):
                return f"the store was made {contrast(name, stored[name], mine)}: {way_out}"
        if self._fit and self._fit.digest != generation.init:
            return "the store was not made from this --init: leave it out, or add --rebuild"
        return None

    def _other_topics(self, generation: Generation) -> str | None:
        made = generation.origin
        if bool(made.kafka) == bool(self._origin.kafka) and {*made.all_topics} <= {
            *self._identities
        }:
            return None
        topics = f"--topic {','.join(made.topics)}"
        if made.join and made.join.label_topic:
            topics += f" --label-topic {made.join.label_topic}"
        source = f"{topics} at {made.kafka}" if made.kafka else "its local log"
        return (
            f"the store learns from {source}: "
            "start with the same, add --rebuild to learn again, or use another --store"
        )

    def _other_identity(self, generation: Generation) -> str | None:
        for topic, identity in generation.identities.items():
            if self._identities.get(topic) != identity:
                what = f"topic {topic!r}" if self._origin.kafka else "the local log"
                return f"{what} was deleted and created again since the store read it: " + (
                    WAYS_PAST_A_GAP
                )
        return None

    def _begin_afresh(self, previous: Generation | None, reason: str) -> None:
        starts = self._starts(previous, reason)
        seed = [unread(partition, self._identities, at) for partition, at in starts.items()]
        if self._origin.join:
            seed.append(Checkpoint(JOIN_POSITION, b""))
        handed_down = [self._fit.checkpoint] if self._fit else []
        if previous and previous.init and not self._fit:
            _log.warning("the batch fit is left out of the new model, as there is no --init")
        ends = self._source.offsets_at(list(starts), "latest") if reason == "rebuild" else {}
        plan = Generation(
            number=0,
            id="",
            reason=reason,
            options=self._options.state_defining(),
            origin=self._origin,
            identities=self._identities,
            starts=self._named(starts),
            inherited=[checkpoint.position.name for checkpoint in handed_down],
            init=self._fit.digest if self._fit else None,
            publish_from=self._named(ends),
        )
        self._begin(plan, previous, seed + handed_down)

    def _starts(self, previous: Generation | None, reason: str) -> dict[Partition, int]:
        """Where `--from` says; without it, where the store began before."""
        starts = self._source.offsets_at(self._source.partitions(), self._settings.start_point())
        if previous is None or self._settings.start is not None:
            return starts
        for partition, first in starts.items():
            if previous.identities.get(partition.topic) == self._identities[partition.topic]:
                began = previous.starts.get(name_of(partition, self._identities), 0)
                if began < first and reason == "rebuild":
                    log = f"topic {partition.topic!r} partition {partition.number}"
                    raise StreamLinregError(
                        f"a rebuild would miss rows: {log if self._origin.kafka else 'the log'} "
                        f"no longer holds offsets {began} to {first - 1}; "
                        "add --from earliest to learn from what is left"
                    )
                starts[partition] = max(began, first)
        return starts

    def _carry_over(self, current: Generation, reason: str, moves: Mapping[Partition, int]) -> None:
        """Keep all that is learned. A recreated topic's old partitions stay, without an owner."""
        best = load_checkpoints(self._store, current).best
        seed = {name: Checkpoint(saved.position, saved.state) for name, saved in best.items()}
        starts = dict(current.starts)
        for partition, first in self._source.offsets_at(
            self._source.partitions(), "earliest"
        ).items():
            name = name_of(partition, self._identities)
            if current.identities.get(partition.topic) != self._identities[partition.topic]:
                starts[name] = first
            held = seed.get(name) or unread(partition, self._identities, starts.get(name, 0))
            offset = max(first, held.position.offset) if moves else held.position.offset
            seed[name] = moved(held, moves.get(partition, offset))
            if seed[name].position.offset != held.position.offset:
                _log.warning(
                    "going on past a gap",
                    extra={
                        "topic": partition.topic,
                        "partition": partition.number,
                        "wanted": held.position.offset,
                        "offset": seed[name].position.offset,
                    },
                )
        plan = replace(
            current,
            reason=reason,
            origin=self._origin,
            identities=self._identities,
            starts=starts,
            inherited=list(seed),
            # The old targets may be offsets that the log no longer has.
            publish_from=self._named(self._source.offsets_at(self._source.partitions(), "latest"))
            if self._is_rebuilding(current)
            else {},
        )
        self._begin(plan, current, list(seed.values()))

    def _is_rebuilding(self, generation: Generation) -> bool:
        latest = self._store.latest()
        is_published = latest is not None and latest.manifest.generation == generation.number
        return bool(generation.publish_from) and not is_published

    def _begin(self, plan: Generation, previous: Generation | None, seed: list[Checkpoint]) -> None:
        number = previous.number + 1 if previous else 1
        if begin(self._store, plan, number, seed) is not None and previous:
            _log.info("began a generation", extra={"generation": number, "reason": plan.reason})

    def _named(self, offsets: Mapping[Partition, int]) -> dict[str, int]:
        return {name_of(partition, self._identities): int(at) for partition, at in offsets.items()}
