"""The one broker that all processes of a test run use, with STREAMBUILD_TEST_SERVERS=kafka."""

import os
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from tests.harness.apache_kafka.cluster import Cluster
from tests.harness.apache_kafka.node import running_kafka

USE_KAFKA = os.environ.get("STREAMBUILD_TEST_SERVERS") == "kafka"
_FOLDER = "STREAMBUILD_TEST_KAFKA_FOLDER"


@contextmanager
def sharing_kafka():
    """The first process starts the broker. Its workers inherit the variable that says where it is."""
    if _FOLDER in os.environ:
        yield
        return
    with running_kafka() as node:
        os.environ[_FOLDER] = str(node.folder)
        yield


@cache
def shared_cluster():
    return Cluster(Path(os.environ[_FOLDER]))
