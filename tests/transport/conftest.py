import contextlib
import uuid

import pytest

from stream_linreg.transport.kafka_source import KafkaSource
from stream_linreg.transport.settings import KafkaSettings


@pytest.fixture
def closing():
    """Closes what it is given when the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda opened: stack.enter_context(contextlib.closing(opened))


@pytest.fixture
def settings(broker):
    return KafkaSettings(kafka=broker.address)


@pytest.fixture
def open_source(closing):
    def open_on(broker, *topics, group=None, **settings):
        settings = KafkaSettings(kafka=broker.address, **settings)
        return closing(KafkaSource(settings, topics, group or uuid.uuid4().hex, keys=True))

    return open_on
