"""The SQL with which ClickHouse delivers a sink's rows. docs/explanation/how-a-sink-works.md explains it.

model --capture--> outbox --queue--> sender --> batches --deliver--> link --> destination
                     ^                             |
                     +------------sweep------------+
"""

from streambuild.catalog import WORK_PREFIX, Column, Mark, Storage
from streambuild.catalog.sinks import MESSAGE_KEY, PERIOD, SHAPE_ID_LENGTH, Part, Shape
from streambuild.frozen import frozen
from streambuild.sql.ddl import Ddl, column_list, settings_clause, structure
from streambuild.sql.query import subquery
from streambuild.sql.quoting import Scalar, identifier, literal

_CHUNK_ROWS = 1000
_BATCH_CHUNKS = 2000
_BATCH_BYTES = 32 << 20
# What a message costs beyond its content. It keeps a batch of narrow rows from taking too long.
_ROW_BYTES = 128
_FOR_FILES = {
    "s3_truncate_on_insert": 1,
    # The rows of a long period pass through a temporary file and small blocks, and not through memory.
    "max_bytes_in_join": 64 << 20,
    "max_joined_block_size_rows": 16,
    "max_block_size": 8192,
    "min_insert_block_size_bytes": 16 << 20,
    "min_insert_block_size_bytes_for_materialized_views": 16 << 20,
}
# The purpose of the work table whose presence makes the sender wait.
PAUSE = "sink_pause"

# A chunk is some rows of one insert. Its id sorts by arrival, and ends in the id of its shape.
_CHUNK = (
    Column("id", "String"),
    Column("at", "DateTime('UTC')"),
    Column("count", "UInt32"),
    Column("bytes", "UInt64"),
    Column("sign", "Int8"),
)
# A delivered chunk is cancelled by a row with its id, and the next merge removes both.
OUTBOX_STORAGE = Storage(
    "CollapsingMergeTree(sign)",
    ("id",),
    settings={"index_granularity": 64, "min_age_to_force_merge_seconds": 60},
)
BATCH_COLUMNS = (
    Column("one", "UInt8"),
    Column("number", "UInt64"),
    # When the sender had last succeeded, as this batch began.
    Column("success", "UInt32"),
    # The chunks that it sends, those that are known to have arrived, and those of them that it removes.
    Column("sending", "Array(String)"),
    Column("done", "Array(String)"),
    Column("swept", "Array(String)"),
    Column("sending_rows", "UInt64"),
    Column("done_rows", "UInt64"),
    # The most chunks that it may send.
    Column("room", "UInt32"),
    Column("period_start", "UInt32"),
    Column("period_end", "UInt32"),
)
BATCH_STORAGE = Storage("ReplacingMergeTree(number)", ("one",))


@frozen
class Pace:
    # The seconds whose rows are sent together. 0 sends rows as they come.
    period: int = 0
    # A batch that takes more seconds has failed. 0 is no limit.
    patience: int = 0

    @property
    def rest(self) -> int:
        """The seconds between the sender's turns. Each costs a query, even with nothing to send."""
        return min(max(1, self.period // 10), 15) if self.period else 2


@frozen
class SinkSql:
    ddl: Ddl
    sink: str

    def name(self, part: Part, shape: str = "") -> str:
        prefix = "sink" if part == "link" else f"_streambuild_{part}"
        return "__".join(filter(None, (prefix, self.sink, shape)))

    def table(self, part: Part, shape: str = "") -> str:
        return self.ddl.name(self.name(part, shape))

    @property
    def queue(self) -> str:
        """The definition of a table that shows the chunks of all outboxes, without their rows."""
        pattern = f"^{self.name('outbox')}__[0-9a-f]{{{SHAPE_ID_LENGTH}}}$"
        return f"({structure(_CHUNK)})\nENGINE = Merge({literal(self.ddl.database)}, {literal(pattern)})"

    def deliver(self, shape: Shape) -> str:
        outputs = [f"{field(shape, column.name)} AS {identifier(column.name)}" for column in shape.columns]
        if shape.message_key:
            parts = (f"ifNull(toString({field(shape, name)}), '')" for name in shape.message_key)
            outputs.append(f"arrayStringConcat([{', '.join(parts)}], ':') AS {MESSAGE_KEY.name}")
        if PERIOD in shape.delivered:
            outputs.append(f"toDateTime(_streambuild_period, 'UTC') AS {PERIOD.name}")
        batches, order = self.table("batches"), "" if PERIOD in shape.delivered else " ORDER BY id"
        # In a materialized view, each mention of `batches` stands for the one row that is being inserted.
        return f"""SELECT {", ".join(outputs)}
FROM (
    SELECT batch.period_start AS _streambuild_period, chunk.rows AS _streambuild_rows
    FROM {batches} AS batch CROSS JOIN (
        SELECT rows FROM {self.table("outbox", shape.id)}
        WHERE id IN (SELECT arrayJoin(sending) FROM {batches}){order}
    ) AS chunk
) ARRAY JOIN _streambuild_rows AS {ROW}"""

    def sweep(self, shape: str) -> str:
        return (
            f"SELECT id, toInt8(-1) AS sign FROM {self.table('batches')} ARRAY JOIN swept AS id "
            f"WHERE endsWith(id, {literal(shape)})"
        )

    @property
    def backlog(self) -> str:
        """A query for the rows that wait in each shape, and since when."""
        return f"""{self._last_batch}
SELECT right(id, {SHAPE_ID_LENGTH}) AS shape, sum(count) AS rows, toUnixTimestamp(min(at)) AS since
FROM {self.table("queue")} FINAL WHERE id NOT IN arrived GROUP BY shape"""

    def stored(self, shape: str) -> str:
        """The same for one outbox, with the rows that are delivered but not yet swept."""
        return (
            f"SELECT {literal(shape)} AS shape, sum(count) AS rows, toUnixTimestamp(min(at)) AS since "
            f"FROM {self.table('outbox', shape)} FINAL"
        )

    @property
    def delivered(self) -> str:
        """A query for the number of rows that have reached the destination."""
        return f"{self._last_batch}\nSELECT arrived_rows FROM last"

    @property
    def _last_batch(self) -> str:
        """Any later turn of the sender replaces a batch that sends. So a new success is that batch's own."""
        latest = ", ".join(
            f"argMax({name}, number) AS last_{name}" for name in (c.name for c in BATCH_COLUMNS[2:])
        )
        return f"""WITH
    last AS (
        SELECT max(number) AS last_number, {latest},
            ifNull((
                SELECT max(toUnixTimestamp(last_success_time)) FROM system.view_refreshes
                WHERE database = {literal(self.ddl.database)} AND view = {literal(self.name("sender"))}
            ), 0) AS succeeded,
            succeeded > last_success AND notEmpty(last_sending) AS is_confirmed,
            last_done_rows + if(is_confirmed, last_sending_rows, 0) AS arrived_rows
        FROM {self.table("batches")}),
    arrived AS (
        SELECT arrayJoin(if(is_confirmed, arrayConcat(last_done, last_sending), last_done)) FROM last)"""

    def create_sender(self, pace: Pace, mark: Mark) -> str:
        return (
            f"CREATE MATERIALIZED VIEW IF NOT EXISTS {self.table('sender')}\n"
            f"REFRESH AFTER {pace.rest} SECOND APPEND TO {self.table('batches')}\n"
            f"AS {subquery(self._next_batch(pace))}\nCOMMENT {literal(mark.comment)}"
        )

    def _next_batch(self, pace: Pace) -> str:
        """Gives the next batch as one row, or no row if there is nothing to send or to note."""
        settings: dict[str, Scalar] = {
            "max_execution_time": pace.patience,
            "timeout_overflow_mode": "throw",
            "materialized_views_ignore_errors": 0,
            # Rows leave in the order in which they came.
            "max_threads": 1,
        }
        settings |= _FOR_FILES if pace.period else {}
        limit = "" if pace.period else f" LIMIT {4 * _BATCH_CHUNKS}"
        chunks = f"""SELECT groupArrayIf(id, has_arrived) AS queued_done,
        groupArrayIf(id, was_done) AS queued_swept,
        arraySort(groupArrayIf((id, count, bytes, toUnixTimestamp(at)), NOT has_arrived)) AS waiting
    FROM (
        SELECT id, count, bytes, at, id IN arrived AS has_arrived,
            id IN (SELECT arrayJoin(last_done) FROM last) AS was_done
        FROM {self.table("queue")} FINAL ORDER BY has_arrived DESC, id{limit})"""
        choice = _next_file(pace.period) if pace.period else _NEXT_CHUNKS
        return f"""{self._last_batch}
SELECT toUInt8(0) AS one, last_number + 1 AS number, succeeded AS success,
    arrayMap(chunk -> chunk.1, chosen) AS sending, queued_done AS done, queued_swept AS swept,
    arraySum(chunk -> chunk.2, chosen) AS sending_rows, arrived_rows AS done_rows,
    room, period_start, period_end
FROM (
    SELECT *, {choice},
        arraySlice(waiting, 1, if({self._may_send}, wanted, 0)) AS chosen
    FROM last CROSS JOIN ({chunks}) AS chunks)
WHERE notEmpty(sending) OR notEmpty(done) OR notEmpty(last_sending) OR period_end != last_period_end
{settings_clause(settings)}"""

    @property
    def _may_send(self) -> str:
        """Without its delivering view, a batch would succeed and send nothing."""
        view = f"concat({literal(self.name('deliver') + '__')}, right(chunk.1, {SHAPE_ID_LENGTH}))"
        tables = f"system.tables WHERE database = {literal(self.ddl.database)}"
        views = (
            f"SELECT arrayJoin(dependencies_table) FROM {tables} AND name = {literal(self.name('batches'))}"
        )
        ending = literal(f"__{PAUSE}__{self.sink}")
        pause = f"startsWith(name, {literal(WORK_PREFIX)}) AND endsWith(name, {ending})"
        return (
            f"arrayAll(chunk -> {view} IN ({views}), arraySlice(waiting, 1, wanted))\n"
            f"            AND (SELECT count() FROM {tables} AND {pause}) = 0"
        )


ROW = "_streambuild_row"
# A batch has one shape, so that rows of two shapes cannot overtake each other. Its room halves after a
# failure and doubles after a success, so that a slow destination still gets some rows in time.
_NEXT_CHUNKS = f"""toUInt32(0) AS period_start, toUInt32(0) AS period_end,
        if(notEmpty(last_sending) AND NOT is_confirmed, intDiv(last_room + 1, 2),
            if(last_room = 0, {_BATCH_CHUNKS}, least(2 * last_room, {_BATCH_CHUNKS}))) AS room,
        arrayMap(chunk -> right(chunk.1, {SHAPE_ID_LENGTH}), waiting) AS shapes, shapes[1] AS first_shape,
        arrayCount(
            (place, same, bytes) -> place = same AND place <= room
                AND (place = 1 OR bytes <= {_BATCH_BYTES}),
            arrayEnumerate(waiting), arrayCumSum(arrayMap(shape -> shape = first_shape, shapes)),
            arrayCumSum(arrayMap(chunk -> chunk.3 + chunk.2 * {_ROW_BYTES}, waiting))) AS wanted"""


def _next_file(seconds: int) -> str:
    """A period is noted in one turn and sent in a later one, so that every retry names the same file.

    A period that has been sent is never opened again. A chunk that commits after that goes into the next.
    """
    return f"""0 AS room, arrayCount(chunk -> chunk.4 < last_period_end, waiting) AS due,
        is_confirmed OR (due = 0 AND notEmpty(waiting)) AS opens,
        if(opens, greatest(last_period_end, intDiv(waiting[1].4, {seconds}) * {seconds}), last_period_start)
            AS period_start,
        if(opens, (intDiv(period_start, {seconds}) + 1) * {seconds}, last_period_end) AS period_end,
        if(opens OR toUnixTimestamp(now()) < last_period_end, 0, due) AS wanted"""


def outbox_columns(shape: Shape) -> list[Column]:
    return [*_CHUNK, Column("rows", f"Array(Tuple({', '.join(column.type for column in shape.columns)}))")]


def field(shape: Shape, name: str) -> str:
    """SQL for a column of `ROW`, which stands for one element of a chunk's `rows`."""
    return f"tupleElement({ROW}, {[column.name for column in shape.columns].index(name) + 1})"


def capture(table: str, shape: Shape, at: str = "now()") -> str:
    """Packs each block that is inserted into `table` into chunks. `at` is their place in the queue."""
    seconds = f"toString(toUnixTimestamp({at}))"
    order = "toString(toUnixTimestamp64Nano(now64(9)) + toInt64(_streambuild_chunk))"
    row = f"tuple({column_list(column.name for column in shape.columns)})"
    return f"""SELECT concat({seconds}, '-', {order}, '-', hex(rand64()), '-{shape.id}') AS id, {at} AS at,
    length(rows) AS count, byteSize(rows) AS bytes, toInt8(1) AS sign, groupArray({ROW}) AS rows
FROM (
    SELECT {row} AS {ROW}, intDiv(rowNumberInAllBlocks(), {_CHUNK_ROWS}) AS _streambuild_chunk FROM {table})
GROUP BY _streambuild_chunk"""
