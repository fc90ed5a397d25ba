import pytest

from tests.formats.topics import PASSWORD, GuardedRegistry


@pytest.fixture
def registry(monkeypatch):
    monkeypatch.setenv("REGISTRY_PASSWORD", PASSWORD)
    with GuardedRegistry() as registry:
        registry.keys = {"url": registry.url, "username": "reader", "password": "${ENV:REGISTRY_PASSWORD}"}
        yield registry
        registry.shutdown()
