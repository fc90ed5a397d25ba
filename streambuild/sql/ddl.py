"""Statements that create, change and drop relations in one database."""

from collections.abc import Iterable, Mapping, Sequence

from streambuild.catalog import Column, Dictionary, Mark, Relation, Schedule, Storage
from streambuild.frozen import frozen
from streambuild.sql import names
from streambuild.sql.column_types import without_low_cardinality
from streambuild.sql.query import subquery
from streambuild.sql.quoting import Scalar, identifier, literal
from streambuild.sql.secrets import LOGIN, Reveal, hidden
from streambuild.sql.snapshots import snapshot_engine

FIRST_VERSION_WITH_PARALLEL = (25, 8)


def column_list(columns: Iterable[str]) -> str:
    return ", ".join(map(identifier, columns))


def structure(columns: Iterable[Column], separator: str = ", ") -> str:
    return separator.join(f"{identifier(column.name)} {column.type}" for column in columns)


def settings_clause(settings: Mapping[str, Scalar]) -> str:
    assignments = (f"{name} = {literal(value)}" for name, value in settings.items())
    return "SETTINGS " + ",\n    ".join(assignments)


def empty_select(columns: Iterable[Column]) -> str:
    """A subquery with these columns and no rows, to stand in for a table that does not exist yet."""
    return f"(SELECT * FROM null({literal(structure(columns))}))"


def insertable(select: str, storage: Storage | None) -> str:
    """A model's rows, without the columns that its table computes for itself."""
    computed = [*storage.materialized, *storage.aliases] if storage else []
    return f"SELECT * EXCEPT ({column_list(computed)}) FROM {subquery(select)}" if computed else select


def table_body(
    columns: Iterable[Column],
    storage: Storage,
    engine: str | None = None,
    comments: Mapping[str, str] | None = None,
) -> str:
    if comments or storage.codecs or storage.column_ttls or storage.expressions:
        entries = [_column(column, storage, comments or {}) for column in columns]
    else:
        entries = [f"{identifier(column.name)} {column.type}" for column in columns]
    entries += _entries(storage)
    return "(\n    " + ",\n    ".join(entries) + f"\n)\nENGINE = {engine_clauses(storage, engine)}"


def storage_lines(storage: Storage) -> list[str]:
    """All that a storage says, for people to compare."""
    columns = dict.fromkeys([*storage.expressions, *storage.codecs, *storage.column_ttls])
    of_columns = (_column(Column(name, ""), storage, {}) for name in columns)
    return [*of_columns, *_entries(storage), *f"ENGINE = {engine_clauses(storage)}".splitlines()]


def _column(column: Column, storage: Storage, comments: Mapping[str, str]) -> str:
    name = column.name
    clauses = (
        identifier(name),
        column.type,
        storage.expressions.get(name, ""),
        f"COMMENT {literal(comments[name])}" if name in comments else "",
        f"CODEC({storage.codecs[name]})" if name in storage.codecs else "",
        f"TTL {storage.column_ttls[name]}" if name in storage.column_ttls else "",
    )
    return " ".join(filter(None, clauses))


def _entries(storage: Storage) -> list[str]:
    return [
        *(index_entry(name, text) for name, text in storage.indexes.items()),
        *(projection_entry(name, text) for name, text in storage.projections.items()),
    ]


def index_entry(name: str, text: str) -> str:
    return f"INDEX {identifier(name)} {text}"


def projection_entry(name: str, select: str) -> str:
    return f"PROJECTION {identifier(name)} ({select})"


def engine_clauses(storage: Storage, engine: str | None = None) -> str:
    """The engine with its keys, TTL and settings: a planned table's `engine_full`."""
    lines = [engine or storage.engine]
    if storage.family.endswith("MergeTree"):
        if storage.partition_by:
            lines.append(f"PARTITION BY {storage.partition_by}")
        if storage.primary_key:
            lines.append(f"PRIMARY KEY ({', '.join(storage.primary_key)})")
        lines.append(f"ORDER BY ({', '.join(storage.order_by)})" if storage.order_by else "ORDER BY tuple()")
        if storage.sample_by:
            lines.append(f"SAMPLE BY {storage.sample_by}")
    if storage.ttl:
        lines.append(f"TTL {storage.ttl}")
    if storage.settings:
        lines.append(settings_clause(storage.settings))
    return "\n".join(lines)


def temporary_table(columns: Iterable[Column], storage: Storage) -> str:
    """A statement that has the server check a table's definition. The table is gone when the request ends."""
    return f"CREATE TEMPORARY TABLE checked {table_body(columns, storage)}"


def in_parallel(statements: Iterable[str]) -> str:
    return "\nPARALLEL WITH\n".join(statements)


def _comment(mark: Mark | None) -> str:
    return f"\nCOMMENT {literal(mark.comment)}" if mark else ""


@frozen
class Ddl:
    database: str
    # A Replicated database copies only definitions; its tables need Replicated engines to share rows.
    replicated: bool = False

    def name(self, relation: str) -> str:
        return identifier(*self.locate(relation))

    def locate(self, relation: str) -> tuple[str, str]:
        """The database and the table that a relation's name stands for."""
        return names.split_elsewhere(relation) or (self.database, relation)

    def create_table(
        self,
        name: str,
        columns: Iterable[Column],
        storage: Storage,
        mark: Mark | None = None,
        comments: Mapping[str, str] | None = None,
    ) -> str:
        engine = storage.engine
        if self.replicated and storage.family.endswith("MergeTree") and engine.startswith(storage.family):
            engine = f"Replicated{engine}"
        body = table_body(columns, storage, engine, comments)
        return f"CREATE TABLE {self.name(name)}\n{body}{_comment(mark)}"

    def create_linked_table(self, name: str, definition: str, mark: Mark | None = None) -> str:
        """A table whose rows are elsewhere: in Kafka, in PostgreSQL or on other shards."""
        return f"CREATE TABLE IF NOT EXISTS {self.name(name)}\n{definition}{_comment(mark)}"

    def create_distributed(self, name: str, local: str, cluster: str, mark: Mark) -> str:
        arguments = ", ".join(map(literal, (cluster, self.database, local)))
        return self.create_linked_table(
            name, f"AS {self.name(local)} ENGINE = Distributed({arguments})", mark
        )

    def create_snapshot(self, name: str, of: Relation) -> str:
        """Creates an empty table that can take the parts of `of`. It has no TTL, replication or mark."""
        head = f"CREATE TABLE {self.name(name)} AS {self.name(of.name)}"
        return f"{head}\n{snapshot_engine(of)}\nCOMMENT 'snapshot'"

    def create_feed(
        self,
        name: str,
        target: str,
        select: str,
        mark: Mark | None = None,
        schedule: Schedule | None = None,
        after: Iterable[str] = (),
    ) -> str:
        """Creates a materialized view that writes to `target`.

        With a schedule, the view does not run at once, and each refresh waits for the views in `after`.
        """
        flow = f"TO {self.name(target)}"
        if schedule:
            order = f" DEPENDS ON {views}" if (views := ", ".join(map(self.name, after))) else ""
            flow = f"REFRESH EVERY {schedule.interval}{order}{' APPEND' * schedule.appends} {flow} EMPTY"
        head = f"CREATE MATERIALIZED VIEW IF NOT EXISTS {self.name(name)}\n{flow}"
        return f"{head}\nAS {subquery(select)}{_comment(mark)}"

    def create_pipe(self, model: str, table: str, target: str, mark: Mark | None = None) -> str:
        """Passes the rows of a model with `into` on to the other model's table."""
        return self.create_feed(names.pipe(model), target, f"SELECT * FROM {self.name(table)}", mark)

    def create_view(self, name: str, select: str, mark: Mark | None = None) -> str:
        return f"CREATE OR REPLACE VIEW {self.name(name)}\nAS {subquery(select)}{_comment(mark)}"

    def create_dictionary(
        self,
        name: str,
        columns: Sequence[Column],
        dictionary: Dictionary,
        entries: str,
        mark: Mark | None = None,
        reveal: Reveal = hidden,
    ) -> str:
        """The server logs in to itself to load a dictionary, as `default` unless it is given a user."""
        attributes = (Column(column.name, without_low_cardinality(column.type)) for column in columns)
        user, password = (literal(reveal(LOGIN, key)) for key in ("username", "password"))
        query = literal(f"SELECT {column_list(column.name for column in columns)} FROM {self.name(entries)}")
        return (
            f"CREATE DICTIONARY {self.name(name)}\n({structure(attributes)})\n"
            f"PRIMARY KEY {column_list(dictionary.key)}\n"
            f"SOURCE(CLICKHOUSE(USER {user} PASSWORD {password} QUERY {query}))\n"
            f"LAYOUT({dictionary.layout.upper()}())\n"
            f"LIFETIME(MIN {dictionary.lifetime} MAX {dictionary.lifetime}){_comment(mark)}"
        )

    def create_record(self, name: str, mark: Mark, replace: bool = True) -> str:
        """A relation that exists only to carry its mark."""
        return f"CREATE {'OR REPLACE ' * replace}VIEW {self.name(name)} AS (SELECT 1){_comment(mark)}"

    def alter(self, name: str, change: str) -> str:
        return f"ALTER TABLE {self.name(name)} {change}"

    def comment_columns(self, name: str, comments: Mapping[str, str]) -> str:
        changes = (
            f"COMMENT COLUMN {identifier(column)} {literal(text)}" for column, text in comments.items()
        )
        return self.alter(name, ", ".join(changes))

    def remark(self, name: str, mark: Mark) -> str:
        return self.alter(name, f"MODIFY COMMENT {literal(mark.comment)}")

    def exchange(self, first: str, second: str) -> str:
        return f"EXCHANGE TABLES {self.name(first)} AND {self.name(second)}"

    def rename(self, old: str, new: str) -> str:
        return f"RENAME TABLE {self.name(old)} TO {self.name(new)}"

    def drop(self, *relations: str) -> str:
        return f"DROP TABLE IF EXISTS {', '.join(map(self.name, relations))} SYNC"

    def attach(self, name: str) -> str:
        return f"ATTACH TABLE IF NOT EXISTS {self.name(name)}"

    def detach(self, name: str) -> str:
        """Detaches a view once the inserts that use it have ended. It stays detached after a restart."""
        return f"DETACH TABLE IF EXISTS {self.name(name)} PERMANENTLY SYNC"

    def system(self, command: str, name: str) -> str:
        return f"SYSTEM {command} {self.name(name)}"

    def insert(self, name: str, columns: Iterable[str], select: str) -> str:
        # Views match columns by name, INSERT by position.
        listed = column_list(columns)
        return f"INSERT INTO {self.name(name)} ({listed})\nSELECT {listed} FROM {subquery(select)}"
