from types import SimpleNamespace

import pytest
import responses

from cudalock.indexes.pypi.repository import open_repository


@pytest.fixture
def web(monkeypatch):
    """Canned replies in place of the network, with no pause between retries."""
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=lambda _: None))
    with responses.RequestsMock(assert_all_requests_are_fired=False) as mock:
        yield mock


@pytest.fixture
def repository():
    with open_repository() as opened:
        yield opened


@pytest.fixture
def http(repository):
    return repository.http
