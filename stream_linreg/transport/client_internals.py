"""The only module that touches kafka-python's private names.

We keep the client's connections, TLS, SASL, protocol codecs and group coordinator. Its fetcher and
accumulator cost a Python object per record, so we send fetch and produce requests ourselves.
"""

import functools
import io
import logging
import ssl
import types
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np
from kafka import errors
from kafka.consumer.subscription_state import SubscriptionState
from kafka.coordinator.assignors.range import RangePartitionAssignor
from kafka.coordinator.consumer import ConsumerCoordinator
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector
from kafka.protocol.consumer import FetchResponse

from stream_linreg.transport.interface import Partition

_WOULD_BLOCK = (BlockingIOError, InterruptedError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_LEAVE_MS = 2000
_MOST_HEADER_BYTES = 1024


class Connections:
    """Connections to the brokers, served by one thread. Any thread may send."""

    def __init__(self, **config: object) -> None:
        # The client logs each failed attempt as an error, and at debug level the SASL exchange.
        logging.getLogger("kafka").setLevel(logging.CRITICAL)
        self._net = NetworkSelector(**config)
        self._manager = _Manager(self._net, **config)
        self.metadata = self._manager.cluster
        # The client does not hand this setting on, so a mistyped topic would be created.
        self.metadata.config["allow_auto_create_topics"] = False
        self._net.start()

    @property
    def last_failure(self) -> Exception | None:
        """Why a connection last failed to open. The client's own bootstrap only logs it."""
        return self._manager.last_failure

    def bootstrap(self) -> Future[Any]:
        return self.run(self._manager.bootstrap_async)

    def send(self, request: Any, node: int | str | None = None) -> Future[Any]:
        return self.run(self._manager.send, request, node)

    def run(self, function: Callable[..., Any], *arguments: object) -> Future[Any]:
        """Call a function or coroutine function on the connections' thread."""
        result: Future[Any] = Future()
        started = self._manager.call_soon(function, *arguments)
        started.add_callback(result.set_result).add_errback(result.set_exception)
        return result

    def close(self) -> None:
        if not self._manager.closed:
            self._net.run(self._manager.close)
            self._net.close()


class Membership:
    """A static member of a consumer group, with eager rebalances."""

    def __init__(
        self,
        connections: Connections,
        topics: Sequence[str],
        group: str,
        instance_id: str,
        session_timeout: float,
    ) -> None:
        self._connections = connections
        self._subscription = SubscriptionState("none")
        self._subscription.subscribe(topics=topics)
        self._coordinator = ConsumerCoordinator(
            KafkaNetClient(net=connections._net, manager=connections._manager),
            self._subscription,
            api_version=connections._manager.broker_version,
            group_id=group,
            group_instance_id=instance_id,
            session_timeout_ms=round(session_timeout * 1000),
            heartbeat_interval_ms=min(500, round(session_timeout * 250)),
            enable_auto_commit=False,
            assignors=[RangePartitionAssignor],
        )
        self._has_joined = False

    @property
    def coordinator(self) -> str | None:
        return self._coordinator.coordinator_id  # type: ignore[no-any-return]

    def must_join(self) -> bool:
        """Also tells the heartbeat that the worker is alive."""
        self._coordinator.poll_heartbeat()
        return bool(self._coordinator.need_rejoin())

    def is_fenced(self) -> bool:
        """Another member took our instance id. The client then just stops its heartbeat."""
        return bool(self._coordinator.stable() and not self._coordinator._heartbeat_enabled)

    def rename(self, instance_id: str) -> None:
        self._coordinator.config["group_instance_id"] = instance_id
        self._coordinator.reset_generation()

    def join(self) -> Future[Any]:
        """Resolves to our partitions and a `ConsumerGroupMetadata`.

        It runs to its end between polls: the client discards a join that nobody is waiting for.
        """
        return self._connections.run(self._join)

    def leave(self) -> Future[Any]:
        # A static member would stay in the group, and hold its partitions until it timed out.
        self._coordinator.is_dynamic_member = lambda: True
        self._coordinator._close_heartbeat()
        return self._connections.run(self._coordinator.maybe_leave_group_async, None, _LEAVE_MS)

    async def _join(self) -> tuple[frozenset[Partition], Any]:
        coordinator = self._coordinator
        while coordinator.need_rejoin():
            await coordinator.ensure_active_group_async()
            if not self._has_joined and not coordinator._is_leader:
                # A restarted leader is handed its old partitions as if it were a follower, and
                # would never notice new ones. For a true follower, joining again changes nothing.
                coordinator.request_rejoin()
            self._has_joined = True
        owned = frozenset(Partition(*each) for each in self._subscription.assigned_partitions())
        return owned, coordinator.group_metadata()


class _Manager(KafkaConnectionManager):  # type: ignore[misc]
    last_failure: Exception | None = None

    async def _connect(
        self, node: Any, conn: Any, reset_backoff_on_connect: bool = True, timeout_at: Any = None
    ) -> None:
        connection_made = conn.connection_made

        def receive_in_place(transport: Any) -> None:
            connection_made(transport)
            receiver = _Receiver(transport._sock, conn.parser)
            transport._sock_recv = receiver.read_frames
            conn.parser.receive_bytes = receiver.decode_frames

        def give_up() -> None:
            # The client's TLS handshake has no time limit of its own.
            if conn.initializing:
                conn.close(errors.KafkaConnectionError("no answer"))

        conn.connection_made = receive_in_place
        conn.init_future.add_errback(functools.partial(setattr, self, "last_failure"))
        self._net.call_at(timeout_at, give_up)
        await super()._connect(node, conn, reset_backoff_on_connect, timeout_at)


class _Receiver:
    """Reads each response straight into a buffer of its own. The client copies it six times."""

    def __init__(self, sock: Any, parser: Any) -> None:
        self._socket = sock
        self._parser = parser
        self._size = memoryview(bytearray(4))
        self._buffer = self._size
        self._filled = 0

    def read_frames(self) -> tuple[list[memoryview], Exception | None]:
        frames: list[memoryview] = []
        try:
            while count := self._socket.recv_into(self._buffer[self._filled :]):
                self._filled += count
                if self._filled == len(self._buffer):
                    self._next_buffer(frames)
            problem = "the broker closed the connection"
        except _WOULD_BLOCK:
            return frames, None
        except (OSError, errors.InvalidReceiveError) as error:
            problem = str(error)
        # A last answer, such as a refused login, goes first. The next read finds the fault again.
        return frames, None if frames else errors.KafkaConnectionError(problem)

    def _next_buffer(self, frames: list[memoryview]) -> None:
        if self._buffer is self._size:
            size = int.from_bytes(self._size, "big", signed=True)
            self._parser._validate_frame_size(size)
            self._buffer = np.empty(size, np.uint8).data
        else:
            frames.append(self._buffer)
            self._buffer = self._size
        self._filled = 0

    def decode_frames(self, frames: list[memoryview]) -> list[tuple[int, Any]]:
        return [*map(self._decode, frames)]

    def _decode(self, frame: memoryview) -> tuple[int, Any]:
        waiting = self._parser.in_flight_requests
        if not waiting or waiting[0].request_api_key != FetchResponse.API_KEY:
            return self._parser._process_response(io.BytesIO(frame))  # type: ignore[no-any-return]
        version = waiting.popleft().request_api_version
        start = io.BytesIO(frame[:_MOST_HEADER_BYTES])
        header = FetchResponse.parse_header(start, version=version)
        return header.correlation_id, _fetch_decoder(version)(frame, start.tell())[0]


@functools.cache
def _fetch_decoder(version: int) -> Callable[[memoryview, int], tuple[Any, int]]:
    """Our own copy of the client's generated decoder, in which records stay views of the frame."""
    flexible = FetchResponse.flexible_version_q(version)
    decoder = FetchResponse._struct.compiled_decode_from(version, flexible, flexible, FetchResponse)
    names = {
        "bytes": lambda view: view,
        "_uuid_cls": lambda bytes: uuid.UUID(bytes=bytes.tobytes()),
    }
    return types.FunctionType(decoder.__code__, decoder.__globals__ | names)
