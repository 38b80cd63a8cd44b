"""A Kafka cluster: connecting to it, what its topics look like, and patient requests."""

import contextlib
import os
import ssl
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from kafka import TopicPartition, errors
from kafka.protocol.metadata import FindCoordinatorRequest
from kafka.util import ensure_valid_topic_name

from stream_linreg.errors import StreamLinregError
from stream_linreg.transport.client_internals import Connections
from stream_linreg.transport.explanations import (
    PASSING_ERRORS,
    denied_entry,
    raise_for,
    refusal,
    unreachable,
)
from stream_linreg.transport.interface import Partition
from stream_linreg.transport.settings import KEY_PASSWORD_VARIABLE, KafkaSettings

REQUEST_SECONDS = 15.0
OUTAGE_SECONDS = 120.0
_CONNECT_SECONDS = 4.0
_REFUSED_SECONDS = 3.0
_NEW_TOPIC_SECONDS = 1.5
_METADATA_SECONDS = 2

_Result = TypeVar("_Result")


class Cluster:
    """Connected, or a `StreamLinregError`. Requests wait out an outage of `patience` seconds."""

    def __init__(self, settings: KafkaSettings, patience: float = OUTAGE_SECONDS) -> None:
        self.settings = settings
        self.patience = patience
        self.retries = 0
        """Attempts that got no answer, and so may yet take effect."""
        self.connections = Connections(**_client_config(settings))
        self.metadata = self.connections.metadata
        self._coordinators: dict[tuple[str, int], str] = {}
        with self.closed_on_error():
            self._bootstrap()

    @contextlib.contextmanager
    def closed_on_error(self) -> Iterator[None]:
        """For the rest of a constructor, whose caller would have nothing to close."""
        try:
            yield
        except BaseException:
            self.close()
            raise

    def find_topics(self, topics: Sequence[str], within: float = _NEW_TOPIC_SECONDS) -> list[str]:
        """Keep these topics' metadata fresh from now on. Returns those that do not exist."""
        for topic in topics:
            check_topic_name(topic)
        self.metadata.set_topics(topics)

        def refresh() -> None:
            answer(self.connections.run(self.metadata.refresh_metadata))

        # A topic that was just created takes a moment to reach every broker.
        deadline = time.monotonic() + within
        while True:
            self.insist("describe the topic", refresh, patience=_CONNECT_SECONDS * 2)
            for topic in self.metadata.unauthorized_topics:
                denial = errors.TopicAuthorizationFailedError()
                raise refusal(self.settings, denial, f"describe topic {topic!r}")
            missing = [topic for topic in topics if not self.partition_count(topic)]
            if not missing or time.monotonic() >= deadline:
                return missing
            time.sleep(0.05)

    def require_topics(self, topics: Sequence[str]) -> None:
        for topic in self.find_topics(topics):
            raise StreamLinregError(
                f"topic {topic!r} does not exist on Kafka at {self.settings.kafka}; "
                "check its name, or create it"
            )

    def partition_count(self, topic: str) -> int:
        return len(self.metadata.partitions_for_topic(topic) or ())

    def by_leader(self, partitions: Iterable[Partition]) -> dict[int, list[Partition]]:
        """Partitions that have no leader just now are left out."""
        led = defaultdict(list)
        for partition in partitions:
            leader = self.metadata.leader_for_partition(TopicPartition(*partition))
            if leader is None or leader < 0:
                self.metadata.request_update()
            else:
                led[leader].append(partition)
        return led

    def ask(self, request: Any, node: int | str | None = None) -> Any:
        return answer(self.connections.send(request, node))

    def ask_coordinator(
        self, key: str, kind: int, request: Any, codes: Callable[[Any], Iterable[int]]
    ) -> Any:
        """Ask a group's or transaction's coordinator, and raise for the response's `codes`."""
        if (node := self._coordinators.get((key, kind))) is None:
            found = self.ask(FindCoordinatorRequest(key=key, key_type=kind, max_version=3))
            raise_for(found.error_code, found.error_message)
            node = self._coordinators[key, kind] = self.metadata.add_coordinator(found, kind, key)
        try:
            response = self.ask(request, node)
            for code in codes(response):
                raise_for(code)
        except PASSING_ERRORS as error:
            if not isinstance(error, errors.ConcurrentTransactionsError):
                del self._coordinators[key, kind]
            raise
        return response

    def insist(
        self, action: str, attempt: Callable[[], _Result], patience: float | None = None
    ) -> _Result:
        """Repeat `attempt` through passing errors. `action` completes "Kafka refused to"."""
        deadline = time.monotonic() + (patience or self.patience)
        pause = 0.002
        while True:
            try:
                return attempt()
            except PASSING_ERRORS as error:
                if not isinstance(error, errors.ConcurrentTransactionsError):
                    self.retries += 1
                    self.metadata.request_update()
                if time.monotonic() > deadline:
                    raise self._exhausted(error, action) from error
            except errors.KafkaError as error:
                raise refusal(self.settings, error, action) from error
            time.sleep(pause)
            pause = min(2 * pause, 0.2)

    def close(self) -> None:
        self.connections.close()

    def _exhausted(self, error: Exception, action: str) -> StreamLinregError:
        if isinstance(error, errors.BrokerResponseError):
            return refusal(self.settings, error, action)
        cause = self.connections.last_failure or error
        return denied_entry(self.settings, cause) or unreachable(self.settings, cause)

    def _bootstrap(self) -> None:
        started = time.monotonic()
        limit = _CONNECT_SECONDS * (1 + len(self.settings.addresses))
        connected = self.connections.bootstrap()
        while not wait([connected], 0.02).done:
            failure = self.connections.last_failure
            if denial := denied_entry(self.settings, failure):
                raise denial
            # A closed port answers at once; a silent host needs its time, and so may the next.
            is_closed = "refused" in str(failure).lower() and len(self.settings.addresses) == 1
            if time.monotonic() - started > (_REFUSED_SECONDS if is_closed else limit):
                raise unreachable(self.settings, failure)
        if error := connected.exception():
            raise unreachable(self.settings, error)


def answer(future: Future[Any]) -> Any:
    return future.result(REQUEST_SECONDS + _CONNECT_SECONDS)


def by_topic(partitions: Iterable[Partition]) -> dict[str, list[Partition]]:
    """As requests list them."""
    grouped = defaultdict(list)
    for partition in partitions:
        grouped[partition.topic].append(partition)
    return grouped


def check_topic_name(topic: str) -> None:
    if not topic:
        raise StreamLinregError("--kafka needs a topic; add --topic")
    try:
        ensure_valid_topic_name(topic)
    except ValueError:
        raise StreamLinregError(
            f"{topic!r} cannot name a topic; use up to 249 letters, digits, '.', '_' and '-'"
        ) from None


def _client_config(settings: KafkaSettings) -> dict[str, object]:
    if not settings.kafka:
        raise StreamLinregError("no broker is named; add --kafka HOST:PORT")
    return {
        "bootstrap_servers": settings.addresses,
        "client_id": "stream-linreg",
        "security_protocol": settings.protocol,
        "ssl_context": _tls_context(settings) if settings.uses_tls else None,
        "sasl_mechanism": settings.sasl_mechanism,
        "sasl_plain_username": settings.sasl_user,
        "sasl_plain_password": settings.read_sasl_password() if settings.uses_sasl else None,
        "request_timeout_ms": REQUEST_SECONDS * 1000,
        "socket_connection_setup_timeout_ms": _CONNECT_SECONDS * 1000,
        "reconnect_backoff_max_ms": 500,
        "metadata_max_age_ms": _METADATA_SECONDS * 1000,
        # Above what a broker accepts by default, so that even a batch we must reject arrives.
        "receive_message_max_bytes": 256 << 20,
    }


def _tls_context(settings: KafkaSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ssl_ca_file)
    except OSError as error:
        raise StreamLinregError(
            f"cannot load --ssl-ca-file {settings.ssl_ca_file} ({error}); name a PEM certificate"
        ) from None
    if settings.ssl_cert_file is not None:
        # With no password at all, OpenSSL would wait for one on the terminal.
        password = os.environ.get(KEY_PASSWORD_VARIABLE, "")
        try:
            context.load_cert_chain(settings.ssl_cert_file, settings.ssl_key_file, password)
        except OSError as error:
            raise StreamLinregError(
                f"cannot load the client certificate {settings.ssl_cert_file} ({error}); "
                f"check that it is PEM, and check --ssl-key-file and {KEY_PASSWORD_VARIABLE}"
            ) from None
    return context
