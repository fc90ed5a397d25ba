"""Which edits only add outputs, in a model that parses its message once."""

import pytest

from streambuild.sql.edits import same_but_for_outputs

OLD = """WITH JSONExtract(kafka_value, 'Tuple(id UInt64, who Tuple(name String))') AS message, 2 AS two
    SELECT message.id::UInt64 AS id, message.who.name::String AS name FROM input WHERE message.id > two"""


@pytest.mark.parametrize(
    ("old", "new", "only_adds"),
    [
        ("String))", "String))", True),
        ("String))", "String), extra String)", True),
        ("String))", "String,\n extra String))", True),
        # A message that is an array is read by position.
        ("Tuple(id", "Tuple(extra String, id", False),
        ("id UInt64", "id UInt8", False),
        ("kafka_value", "kafka_key", False),
        ("2 AS two", "3 AS two", False),
        ("SELECT", "SELECT DISTINCT", False),
        ("String))", "String), extra", False),
    ],
)
def test_fields_may_be_added_at_the_end(old, new, only_adds):
    edited = OLD.replace(old, new).replace(" FROM", ", message.extra::String AS extra FROM")
    assert same_but_for_outputs(OLD, edited, ["extra"]) is only_adds


@pytest.mark.parametrize("whole", ["toString(message)", "toString(message.who)"])
def test_a_query_that_reads_a_whole_tuple_sees_a_new_field(whole):
    old = OLD.replace("message.who.name", whole)
    assert not same_but_for_outputs(old, old.replace("String))", "String, extra String))"), [])
