"""Random changes, late events and an expiring source, against an oracle that knows each event's amount."""

import random
from collections import Counter

import pytest

from tests.harness.project import PARSED_FROM_TABLE
from tests.history.ledger import BY_DAY, DAILY_SQL, Ledger, hour

LAYOUTS = (
    'order_by ["id"]',
    'order_by ["_replay_timestamp", "id"], partition_by "toDate(_replay_timestamp)"',
)


class Game:
    """`parsed` and `straight` both read the source, and multiply each amount by `factor`."""

    def __init__(self, project, seed):
        self.project, self.random = project, random.Random(seed)
        self.ledger = Ledger(project)
        self.factor, self.layout, self.is_virtual, self.has_codec = 1, 0, False, False
        self.name, self.former = "parsed", None
        self.extra, self.former_extra = "extra", None
        self.now, self.hours, self.lost = 48, [], set()
        # For each of the two: the factor that each event has there.
        self.factors = {1: [], 24: []}
        self.write()
        self.ledger.apply()

    def write(self):
        amount = f"(amount * {self.factor})::UInt64 AS amount, (id + 1)::UInt64 AS {self.extra}"
        columns = ['amount (codec "ZSTD")'] * self.has_codec
        columns += [f'{self.extra} (renamed_from "{self.former_extra}")'] if self.former_extra else []
        header = [LAYOUTS[self.layout], f"columns ({', '.join(columns)})"]
        header += [f'renamed_from "{self.former}"'] if self.former else []
        sql = PARSED_FROM_TABLE.replace("amount::UInt64 AS amount", amount)
        self.project.model(self.name, sql, ", ".join(header))
        self.project.model("daily", DAILY_SQL.replace('"parsed"', f'"{self.name}"'), BY_DAY)
        straight = DAILY_SQL.replace('__ref("parsed")', '__source("events")')
        self.project.model("straight", straight.replace("(amount)", f"(amount * {self.factor})"), BY_DAY)
        self.ledger.set_mode("virtual" if self.is_virtual else "direct")

    def pass_time(self):
        later = self.now + self.random.randrange(10, 60)
        hours = [self.random.randrange(self.now, later) for _ in range(20)]
        hours += [self.random.randrange(later) for _ in range(3)]
        self.ledger.send(hours)
        self.now, self.hours = later, self.hours + hours
        for factors in self.factors.values():
            factors += [self.factor] * len(hours)
        if self.random.random() < 0.7:
            self.ledger.expire(later - 70)
            self.lost |= {id for id, at in enumerate(self.hours) if at < later - 70}

    def recompute(self, is_inside):
        """`is_inside` takes the first hour of an event's bucket, and the width of the buckets."""
        for width, factors in self.factors.items():
            for id, at in enumerate(self.hours):
                if is_inside(at - at % width, width):
                    assert id not in self.lost
                    factors[id] = self.factor

    def last_lost(self):
        return max((self.hours[id] for id in self.lost), default=-1)

    def apply(self, *arguments):
        self.write()
        self.ledger.apply(*arguments)

    def keep(self):
        self.factor += 1
        self.apply("--keep-history")
        self.recompute(lambda start, _: start > self.last_lost())

    def restate(self):
        self.factor += 1
        if self.lost:
            self.write()
            assert "possible" in self.project.build("--keep-history", "--start-time", hour(0), code=1)
        first = self.random.randrange(self.last_lost() + 1, self.now)
        end = first + self.random.randrange(1, 60)
        self.apply("--keep-history", "--start-time", hour(first), "--end-time", hour(end))
        self.recompute(lambda start, _: first <= start < end)

    def go_forward(self):
        self.factor += 1
        self.apply("--forward-only")

    def re_sort(self):
        self.layout = 1 - self.layout
        self.apply("--changed", "--forward-only")

    def change_codec(self):
        self.has_codec = not self.has_codec
        self.apply("--changed")

    def rename_column(self):
        self.former_extra, self.extra = self.extra, f"{self.extra}_"
        self.apply("--changed", "--forward-only")

    def rename_model(self):
        (self.project.root / f"pipelines/pl__main/{self.name}.sql").unlink()
        self.former, self.name = self.name, f"{self.name}_"
        self.apply("--changed")

    def move(self):
        self.is_virtual = not self.is_virtual
        self.apply()

    def check(self):
        rows = self.project.rows(f"SELECT id, amount, {self.extra} FROM tbl__{self.name} ORDER BY id")
        assert rows == [(id, factor, id + 1) for id, factor in enumerate(self.factors[1])]
        totals = Counter()
        for at, factor in zip(self.hours, self.factors[24], strict=True):
            totals[hour(at)[:10]] += factor
        assert dict(self.project.rows("SELECT day, sum(total) FROM tbl__straight GROUP BY day")) == totals
        self.ledger.assert_whole(f"tbl__{self.name}")


CHANGES = (
    Game.keep, Game.restate, Game.go_forward, Game.re_sort, Game.change_codec, Game.rename_column,
    Game.rename_model, Game.move,
)  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in (1, 2))])
def test_every_event_keeps_the_amount_that_the_oracle_gives_it(project, seed):
    game = Game(project, seed)
    for change in game.random.sample([*CHANGES, Game.keep, Game.restate], 10):
        game.pass_time()
        change(game)
        game.check()
    project.run("verify")
