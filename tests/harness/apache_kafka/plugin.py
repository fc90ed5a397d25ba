"""Gives pytest the lane of `make test-kafka`: the tests marked `also_on_kafka` or `only_on_kafka`."""

from contextlib import ExitStack

import pytest

from tests.harness.apache_kafka.jars import NotInstalled
from tests.harness.apache_kafka.shared import USE_KAFKA, shared_cluster, sharing_kafka


def pytest_configure(config):
    if USE_KAFKA:
        running = ExitStack()
        config.add_cleanup(running.close)
        try:
            running.enter_context(sharing_kafka())
        except NotInstalled as error:
            raise pytest.UsageError(error) from None


def pytest_collection_modifyitems(config, items):
    if not USE_KAFKA:
        config.hook.pytest_deselected(items=list(filter(_needs_kafka, items)))
        items[:] = [item for item in items if not _needs_kafka(item)]


def _needs_kafka(item):
    return item.get_closest_marker("only_on_kafka")


@pytest.fixture
def kafka():
    """The shared broker, for a test marked `only_on_kafka`. It creates no topic by itself."""
    return shared_cluster()
