"""Does to a running Apache Kafka what its operator would: topics, users and rights."""

import json
from functools import cached_property

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from tests.harness.waiting import wait_until

# SASL/PLAIN takes its one user from the broker's configuration. Users of SCRAM come from `set_password`.
PLAIN_USER, PLAIN_PASSWORD = "plain", "plain-s3cret"
_FEWEST_ITERATIONS = 4096


class Cluster:
    """One node, known by its folder, so that any process can use it."""

    def __init__(self, folder):
        self.folder = folder
        # The authority of the broker's certificate, and a client's certificate and key that it signed.
        self.authority = folder / "ca.pem"
        self.client_certificate, self.client_key = folder / "client.pem", folder / "client.key"
        addresses = json.loads((folder / "addresses.json").read_text())
        # Needs no login, and allows everything.
        self.address = addresses["OPEN"]
        # TLS with SASL/PLAIN or SCRAM. A user may do only what `allow` has allowed.
        self.secured_address = addresses["SECURED"]
        # The same without SCRAM.
        self.plain_only_address = addresses["PLAINONLY"]
        # TLS that wants a client's certificate, and no SASL. It allows everything.
        self.mutual_address = addresses["MUTUAL"]

    @cached_property
    def admin(self):
        return AdminClient({"bootstrap.servers": self.address, "log_level": 0})

    def create_topic(self, name, partitions=4, config=None):
        """Leaves a topic that exists as it is."""
        try:
            _done(self.admin.create_topics([NewTopic(name, partitions, config=config or {})]))
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise
        else:
            wait_until(lambda: self._serves(name, partitions))

    def configure_topic(self, name, config):
        entries = [ConfigEntry(*each, incremental_operation=AlterConfigOpType.SET) for each in config.items()]
        topic = ConfigResource(ResourceType.TOPIC, name, incremental_configs=entries)
        _done(self.admin.incremental_alter_configs([topic]))

    def values(self, topic):
        """What a new consumer would read from the first partition."""
        settings = {"group.id": "reader", "enable.auto.commit": False, "enable.partition.eof": True}
        with Consumer({"bootstrap.servers": self.address, **settings}) as consumer:
            consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
            values = []
            while not (message := consumer.poll(60)).error():
                values.append(message.value())
            return values

    def add_partitions(self, topic, total):
        _done(self.admin.create_partitions([NewPartitions(topic, total)]))
        wait_until(lambda: self._serves(topic, total))

    def delete_topic(self, name):
        _done(self.admin.delete_topics([name]))
        wait_until(lambda: name not in self.admin.list_topics(timeout=30).topics)

    def recreate(self, topic):
        """Its offsets start again from 0."""
        self.delete_topic(topic)
        self.create_topic(topic)

    def expire(self, topic, before, partition=0):
        """As retention does: the messages below this offset are gone, read or not."""
        _done(self.admin.delete_records([TopicPartition(topic, partition, before)]))

    def set_password(self, user, password):
        """For both kinds of SCRAM. Connections that have logged in stay open."""
        for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
            kind = ScramCredentialInfo(mechanism, _FEWEST_ITERATIONS)
            change = UserScramCredentialUpsertion(user, kind, password.encode())
            _done(self.admin.alter_user_scram_credentials([change]))

    def allow(self, user, resource, name):
        """`resource` is "topic" or "group"."""
        right = _right(user, resource, name)
        _done(self.admin.create_acls([AclBinding(*right)]))
        wait_until(lambda: self.admin.describe_acls(AclBindingFilter(*right)).result())

    def revoke(self, user, resource, name):
        right = AclBindingFilter(*_right(user, resource, name))
        _done(self.admin.delete_acls([right]))
        wait_until(lambda: not self.admin.describe_acls(right).result())

    def _serves(self, topic, partitions):
        # The client would go on by the partitions that it knew.
        self.admin.list_topics(topic, timeout=30)
        ends = {TopicPartition(topic, number): OffsetSpec.latest() for number in range(partitions)}
        return not any(answer.exception() for answer in self.admin.list_offsets(ends).values())


def _right(user, resource, name):
    subject = ResourceType[resource.upper()], name, ResourcePatternType.LITERAL
    return *subject, f"User:{user}", "*", AclOperation.ALL, AclPermissionType.ALLOW


def _done(answers):
    for answer in answers.values():
        answer.result()
