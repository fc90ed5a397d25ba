"""On generated graphs under traffic, every table equals its query evaluated directly on the source."""

import random
from dataclasses import dataclass

import pytest

from streambuild.sql.query import Binding
from streambuild.sql.references import parse_query
from tests.harness.project import PARSED_FROM_KAFKA, PARSED_FROM_TABLE, SUMMING
from tests.harness.traffic import traffic
from tests.harness.waiting import wait_until

ROW_STORAGES = [
    'order_by ["id"]',
    'order_by ["key", "id"], partition_by "key % 2"',
    'order_by ["id"], replay_anchor never',
    'order_by ["id"], engine "ReplacingMergeTree()"',
    # These two do not keep what they emit, so a child must be replayed from further up.
    'order_by ["id"], ttl "toDateTime(1) + key"',
    'order_by ["key"], engine "ReplacingMergeTree(id)"',
]


@dataclass
class Node:
    sql: str
    header: str

    @property
    def sums(self):
        return self.header == SUMMING


def generate(chance, root, nodes):
    parent = chance.choice([*nodes, None]) if nodes else None
    if parent is None:
        return Node(root, chance.choice(ROW_STORAGES))
    driving = f'__ref("{parent}") AS p'
    if nodes[parent].sums or chance.random() < 0.3:
        sql = f"SELECT (p.key % {chance.randint(2, 7)})::UInt64 AS key, sum(p.amount)::UInt64 AS amount"
        return Node(f"{sql} FROM {driving} GROUP BY key", SUMMING)
    amount = f"p.amount + {chance.randint(1, 9)}"
    if chance.random() < 0.4:
        driving += ' INNER JOIN __ref("factors", ref_type="reference") AS f ON p.key = f.key'
        amount += " + f.amount"
    sql = f"SELECT p.id::UInt64 AS id, p.key::UInt64 AS key, ({amount})::UInt64 AS amount FROM {driving}"
    return Node(f"{sql} WHERE p.id % {chance.randint(3, 9)} != 1", chance.choice(ROW_STORAGES))


def evaluated(nodes, name, source):
    def bind(reference):
        if reference.name in nodes:
            return Binding(f"({evaluated(nodes, reference.name, source)})", reference.name)
        return Binding(source if reference.name == "events" else "known_keys", reference.name)

    return parse_query(nodes[name].sql).render(bind)


@pytest.mark.slow
@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(2, 8))]
)
def test_every_table_equals_its_query(project, seed):
    chance = random.Random(seed)
    project.with_stream(adopted=seed % 2 == 1)
    project.adopted_source("keys", table="known_keys")
    project.execute(
        "INSERT INTO known_keys (id, key, amount) SELECT number, number, number * 10 FROM numbers(7)"
    )
    replacing = 'engine "ReplacingMergeTree()", order_by ["key"]'
    project.model("factors", PARSED_FROM_TABLE.replace("events", "keys"), replacing, pipeline="pl__keys")
    nodes = {}
    for number in range(8):
        node = generate(chance, PARSED_FROM_TABLE if project.adopted else PARSED_FROM_KAFKA, nodes)
        nodes[f"m{number}"] = node
        project.model(f"m{number}", node.sql, node.header)
    project.build()
    with traffic(project, pause=0.1):
        wait_until(lambda: project.value("SELECT count() FROM tbl__parsed"))
        for selection in (chance.sample([*nodes, "factors"], 2), [], chance.sample([*nodes], 1)):
            project.build(*(f"--select={name}" for name in selection))
    project.assert_exact()
    source = "(SELECT *, at AS _replay_timestamp FROM incoming)" if project.adopted else "raw__events"
    for name, node in nodes.items():
        if "ttl" in node.header:
            continue
        wanted = evaluated(nodes, name, source)
        if node.sums:
            shape = "SELECT key, sum(amount) AS total FROM {} GROUP BY key HAVING total > 0 ORDER BY key"
        elif "ReplacingMergeTree(id)" in node.header:
            shape = "SELECT key, max(id), argMax(amount, id) FROM {} GROUP BY key ORDER BY key"
        else:
            shape = "SELECT id, key, amount FROM {} ORDER BY id"
        expected = project.rows(shape.format(f"({wanted})"))
        assert expected
        wait_until(lambda: project.rows(shape.format(f"tbl__{name}")) == expected, 10)  # noqa: B023
