"""A mock broker that answers as slowly as one in another region."""

import ctypes
from contextlib import contextmanager

from confluent_kafka import cimpl


@contextmanager
def distant_broker(topic, partitions, round_trip_ms):
    """Gives its address."""
    rdkafka = ctypes.CDLL(cimpl.__file__)
    rdkafka.rd_kafka_new.restype = rdkafka.rd_kafka_mock_cluster_new.restype = ctypes.c_void_p
    rdkafka.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
    handle = ctypes.c_void_p(rdkafka.rd_kafka_new(0, None, None, ctypes.c_size_t(0)))
    cluster = ctypes.c_void_p(rdkafka.rd_kafka_mock_cluster_new(handle, 1))
    try:
        rdkafka.rd_kafka_mock_group_initial_rebalance_delay_ms(cluster, 0)
        assert rdkafka.rd_kafka_mock_topic_create(cluster, topic.encode(), partitions, 1) == 0
        assert rdkafka.rd_kafka_mock_broker_set_rtt(cluster, 1, round_trip_ms) == 0
        yield rdkafka.rd_kafka_mock_cluster_bootstraps(cluster).decode()
    finally:
        rdkafka.rd_kafka_mock_cluster_destroy(cluster)
        rdkafka.rd_kafka_destroy(handle)
