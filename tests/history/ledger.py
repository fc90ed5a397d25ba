"""A project whose tables hold ten days, while its source holds little more than three."""

from datetime import UTC, datetime, timedelta

from tests.harness.project import PARSED_FROM_TABLE

PARSED, DAILY = "pipelines/pl__main/parsed.sql", "pipelines/pl__main/daily.sql"
BY_ID = 'order_by ["id"]'
BY_DAY = 'engine "SummingMergeTree()", order_by ["day"]'
DAILY_SQL = """SELECT toDate(_replay_timestamp, 'UTC')::Date AS day, count()::UInt64 AS events,
    sum(amount)::UInt64 AS total FROM __ref("parsed") GROUP BY day"""
START = datetime(2026, 3, 1, tzinfo=UTC)
# One event an hour, each of the amount 1. The source has those from 2026-03-07 12:00 on.
EVENTS, FIRST_HELD = 240, 156


def hour(number):
    return (START + timedelta(hours=number)).strftime("%Y-%m-%dT%H:%M:%S")


class Ledger:
    """events -> parsed -> daily (summed by day) -> report (a view)."""

    def __init__(self, project, virtual=False):
        self.project = project
        self.events = 0
        project.adopted = True
        project.adopted_source()
        project.model("parsed", PARSED_FROM_TABLE, BY_ID)
        project.model("daily", DAILY_SQL, BY_DAY)
        project.model("report", 'SELECT sum(events)::UInt64 AS events FROM __ref("daily")', "kind view")
        self.set_mode("virtual" if virtual else "direct")

    def start(self):
        self.apply()
        self.send(range(EVENTS))
        self.expire(FIRST_HELD)
        return self

    def set_mode(self, mode):
        self.project.write("pipelines/pl__main/pipeline.toml", f'mode = "{mode}"')

    def send(self, hours):
        """One event in each of these hours since the start. Shards take turns."""
        rows = [(self.events + n, f"'{hour(each)}Z'") for n, each in enumerate(hours)]
        self.events += len(rows)
        for shard, client in enumerate(self.project.clients):
            own = rows[shard :: len(self.project.clients)]
            values = ", ".join(f"({id}, {id % 7}, 1, 0, parseDateTime64BestEffort({at}))" for id, at in own)
            if values:
                client.execute(f"INSERT INTO {client.database}.incoming VALUES {values}", {"async_insert": 0})

    def expire(self, before):
        """By swapping its parts, since a DELETE would take seconds."""
        self.project.execute("CREATE TABLE young AS incoming ENGINE = MergeTree ORDER BY id")
        self.project.execute(
            "INSERT INTO young SELECT * FROM incoming WHERE at >= "
            f"parseDateTime64BestEffort('{hour(before)}Z')"
        )
        self.project.execute("ALTER TABLE incoming REPLACE PARTITION tuple() FROM young")
        self.project.execute("DROP TABLE young SYNC")

    def apply(self, *arguments):
        """Builds, and promotes what that stages. Gives the plan."""
        plan = self.project.json("build", "--auto-approve", *arguments)["plan"]
        if plan["deployment_id"]:
            self.project.run("deployment", "promote", plan["deployment_id"], "--auto-approve")
        return plan

    def scale(self, factor, header=BY_ID):
        sql = PARSED_FROM_TABLE.replace("amount::UInt64", f"(amount * {factor})::UInt64")
        self.project.model("parsed", sql, header)

    def amounts(self, table="tbl__parsed"):
        """Each amount, to the first and last id that have it."""
        found = {}
        for shard in range(len(self.project.clients)):
            for amount, *ids in self.project.rows(
                f"SELECT amount, min(id), max(id) FROM {table} GROUP BY amount", shard
            ):
                ids += found.get(amount, ())
                found[amount] = (min(ids), max(ids))
        return found

    def assert_whole(self, parsed="tbl__parsed"):
        """Each event counts once, the child agrees with its parent, and nothing is left to do."""
        project = self.project
        for counted in (f"count() FROM {parsed}", f"uniqExact(id) FROM {parsed}", "events FROM view__report"):
            assert project.total(f"SELECT {counted}") == self.events
        for shard in range(len(project.clients)):
            of_parent = f"SELECT toDate(_replay_timestamp, 'UTC') AS day, count(), sum(amount) FROM {parsed}"
            of_child = "SELECT day, sum(events), sum(total) FROM tbl__daily"
            by_day = "GROUP BY day ORDER BY day"
            assert project.rows(f"{of_child} {by_day}", shard) == project.rows(f"{of_parent} {by_day}", shard)
        assert project.json("plan", "--changed")["empty"]
        project.assert_tidy()


def lines(plan):
    """Model to what the plan says of its rows."""
    return {change["name"]: change["history"] for change in plan["changes"] if change["history"]}
