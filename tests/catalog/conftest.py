import tempfile
from uuid import uuid4

import pytest
from bluesky import RunEngine
from tiled.client import from_uri

from bluesky_hexapole.catalog import open_catalog
from tests.catalog.server import tiled_server


@pytest.fixture
def engine():
    """A RunEngine with nothing subscribed."""
    return RunEngine(context_managers=[])


@pytest.fixture
def catalog(tmp_path):
    with open_catalog(tmp_path / "runs") as db:
        yield db


@pytest.fixture(scope="session")
def create_container(tmp_path_factory):
    """A function that creates an empty container on a real Tiled server, and returns its URL."""
    with tiled_server(tmp_path_factory.mktemp("tiled")) as url:
        client = from_uri(url)
        yield lambda: f"{client.create_container(uuid4().hex).uri}?{url.partition('?')[2]}"
        client.context.close()


@pytest.fixture
def server_catalog(create_container, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with open_catalog(create_container()) as db:
        yield db


@pytest.fixture(params=["catalog", "server_catalog"], ids=["directory", "server"])
def any_catalog(request):
    return request.getfixturevalue(request.param)
