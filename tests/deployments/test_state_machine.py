"""Random stagings, promotions, rollbacks and clean-ups under traffic, against a model of what must happen."""

import random
from collections import Counter

import pytest

from tests.harness.project import PARSED_FROM_TABLE
from tests.harness.traffic import traffic

# Each model's query holds a version number, and `child` also hands on that of its parent.
QUERIES = {
    "root": PARSED_FROM_TABLE.replace("SELECT ", "SELECT {}::UInt64 AS version, "),
    "child": """SELECT id::UInt64 AS id, {}::UInt64 AS version, r.version::UInt64 AS above
        FROM __ref("root") AS r""",
    "other": PARSED_FROM_TABLE.replace("SELECT ", "SELECT {}::UInt64 AS version, "),
}


class Machine:
    def __init__(self, shop, seed):
        self.shop, self.project, self.random = shop, shop.project, random.Random(seed)
        # Deployment to the version of each model; for a staged one, also what it was staged on.
        self.versions, self.bases = {}, {}
        # The active one is last.
        self.published = []
        self.number = 0
        self.seen = Counter()
        first = self.build(list(QUERIES), {})
        self.shop.promote(first)
        self.publish(first)

    @property
    def active(self):
        return self.versions[self.published[-1]]

    def build(self, models, base):
        self.number += 1
        for model in models:
            self.project.model(model, QUERIES[model].format(self.number), 'order_by ["id"]')
        deployment = self.shop.stage("--select", ",".join(models))
        self.versions[deployment], self.bases[deployment] = base | dict.fromkeys(models, self.number), base
        return deployment

    def publish(self, deployment):
        self.bases.pop(deployment, None)
        self.published = [*(key for key in self.published if key != deployment), deployment]

    def changes(self, deployment):
        base = self.bases[deployment]
        return {
            model: version for model, version in self.versions[deployment].items() if base[model] != version
        }

    def is_outdated(self, deployment):
        relied_on = set(self.changes(deployment))
        relied_on |= {"root"} if "child" in relied_on else set()
        return any(self.bases[deployment][model] != self.active[model] for model in relied_on)

    def stage(self):
        self.build(self.random.choice([["root", "child"], ["child"], ["other"]]), self.active)

    def promote(self):
        if not self.bases:
            self.stage()
        deployment = self.random.choice(list(self.bases))
        if self.is_outdated(deployment):
            self.seen["refusal"] += 1
            assert "older state" in self.shop.promote(deployment, code=1)
            return
        self.shop.promote(deployment)
        self.versions[deployment] = self.active | self.changes(deployment)
        self.publish(deployment)

    def roll_back(self):
        if len(self.published) == 1:
            self.shop.rollback("--previous", code=1)
            return
        self.seen["rollback"] += 1
        deployment = self.random.choice(self.published[:-1])
        self.shop.rollback("--previous" if deployment == self.published[-2] else deployment)
        self.publish(deployment)

    def clean(self):
        rollbacks = self.random.randrange(3)
        self.shop.clean(rollbacks=rollbacks)
        needed = {pair for key in self.published[-1 - rollbacks :] for pair in self.versions[key].items()}
        assert len(self.tables()) == len(needed)
        # A deployment survives only if all of its tables do.
        left = self.shop.statuses().keys()
        assert left >= set(self.published[-1 - rollbacks :])
        assert all(needed >= set(self.versions[key].items()) for key in left)
        self.seen["drop"] += len(self.versions) - len(left)
        self.versions = {key: self.versions[key] for key in self.versions if key in left}
        self.published, self.bases = [key for key in self.published if key in left], {}

    def tables(self):
        return [name for name in self.project.tables() if name.startswith("tbl__") and name.count("__") == 2]

    def check(self):
        expected = dict.fromkeys(self.published, "retained") | {self.published[-1]: "active"}
        expected |= {key: "outdated" if self.is_outdated(key) else "staged" for key in self.bases}
        assert self.shop.statuses() == expected
        for model, version in self.active.items():
            assert self.project.rows(f"SELECT DISTINCT version FROM tbl__{model}") == [(version,)]
        assert self.project.rows("SELECT DISTINCT above FROM tbl__child") == [(self.active["root"],)]


@pytest.mark.long
def test_any_sequence_keeps_every_deployment_exact_and_publishes_the_right_one(unbuilt):
    project = unbuilt.project
    for model in (project.root / "pipelines").rglob("*.sql"):
        model.unlink()
    project.send(10)
    machine = Machine(unbuilt, seed=1)
    moves = [machine.stage] * 7 + [machine.promote] * 8 + [machine.roll_back] * 3 + [machine.clean] * 2
    machine.random.shuffle(moves)
    with traffic(project, reads=[f"SELECT count() FROM tbl__{model}" for model in QUERIES], pause=0.4):
        for move in moves:
            move()
            machine.check()
    assert all(machine.seen[event] for event in ("refusal", "rollback", "drop")), machine.seen
    for table in machine.tables():
        assert project.rows(f"SELECT count(), uniqExact(id) FROM {table}") == [(project.sent, project.sent)]
    project.assert_tidy()
