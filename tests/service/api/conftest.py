import contextlib

import pytest
from starlette.testclient import TestClient

from stream_linreg.service.api.access import Access
from stream_linreg.service.api.app import create_app
from stream_linreg.service.api.settings import Backend, ServeSettings
from stream_linreg.service.api.state import State
from tests.service.api.helpers import Shelf, houses


@pytest.fixture
def shelf(tmp_path):
    return Shelf(tmp_path / "store")


@pytest.fixture
def connect(shelf):
    """Starts the app in this process, and gives a client of it."""
    with contextlib.ExitStack() as stack:

        def start(loopback=True, options=None, **settings):
            access = Access(ServeSettings(**settings), loopback=loopback)
            app = create_app(State(Backend(str(shelf.path), options=options)), access)
            return stack.enter_context(TestClient(app, base_url="http://127.0.0.1:8000"))

        yield start


@pytest.fixture
def api(connect):
    return connect()


@pytest.fixture
def trained(shelf):
    """The snapshot of a house price model, which the store serves."""
    return shelf.begin().learn(houses(600))
