"""Schemas, and a registry that can fail, for the tests of message formats."""

import base64
import json

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from streambuild.sandbox.registry import Handler, Registry

PASSWORD = "p@ss/w:rd%20 'x"
EVENT_COLUMNS = {"id": "UInt64", "key": "UInt64", "amount": "UInt64"}
EVENT_FIELDS = dict.fromkeys(EVENT_COLUMNS, "long")
PARSED = """
    SELECT id::UInt64 AS id, key::UInt64 AS key, amount::UInt64 AS amount,
        ifNull(_replay_timestamp, _replay_landed_at)::DateTime64(3) AS _replay_timestamp
    FROM __source("events")"""
MONEY_PROTO = """
    syntax = "proto2";
    package common;
    message Money { optional int64 cents = 1; optional string currency = 2 [default = "€\\""]; }"""
ORDER_PROTO = """
    syntax = "proto3";
    package shop;
    import "google/protobuf/timestamp.proto";
    import "google/protobuf/wrappers.proto";
    import "protos/common/money.proto";
    message Unused { string text = 1; }
    message Order {
      enum State { NEW = 0; PAID = 1; }
      int64 id = 1;
      State state = 2;
      google.protobuf.Timestamp at = 3;
      repeated string tags = 4;
      google.protobuf.StringValue note = 5;
      common.Money price = 6;
      map<string, int32> counts = 7;
      oneof way { string card = 8; string iban = 9; }
      google.protobuf.Timestamp shipped = 10;
    }"""


class _Guarded(Handler):
    def answer(self):
        login = base64.b64encode(f"reader:{PASSWORD}".encode()).decode()
        if self.headers["Authorization"] != f"Basic {login}":
            return 401, {"error_code": 401, "message": "Unauthorized"}
        if self.server.is_down and self.path.startswith("/schemas/ids/"):
            # ClickHouse would try again for three seconds after a 503, and gives up at once on this.
            return 403, {"error_code": 403, "message": "Forbidden"}
        return super().answer()


class GuardedRegistry(Registry):
    """Wants a login. While it `is_down`, it hands out no schema by id, which is how ClickHouse asks."""

    is_down = False

    def __init__(self):
        super().__init__(_Guarded)
        self.client = SchemaRegistryClient({"url": self.url, "basic.auth.user.info": f"reader:{PASSWORD}"})

    def writer(self, topic, fields):
        """Gives a function that serializes a record of these fields, as any Confluent producer does."""
        listed = [{"name": name, "type": type_} for name, type_ in fields.items()]
        write = AvroSerializer(self.client, json.dumps({"type": "record", "name": "Event", "fields": listed}))
        return lambda record: write(record, SerializationContext(topic, MessageField.VALUE))


def with_protos(project):
    project.write("protos/common/money.proto", MONEY_PROTO)
    project.write("protos/order.proto", ORDER_PROTO)
    return {"format": "Protobuf", "schema": "protos/order.proto", "message": "Order"}
