"""Creates a project's tables and views, empty, on an engine that is thrown away afterwards."""

import re
from collections.abc import Iterator
from dataclasses import replace

from streambuild.catalog import Storage, are_typed
from streambuild.compiler.graph import Model
from streambuild.errors import Diagnostic, did_you_mean
from streambuild.sql import names
from streambuild.sql.ddl import insertable, temporary_table
from streambuild.sql.engines import keeps_rows_inside
from streambuild.sql.lexer import flatten, key_at, nest, tokenize, words
from streambuild.sql.parameters import CERTAIN_ERRORS, with_made_up_arguments
from streambuild.sql.query import subquery
from streambuild.sql.quoting import unquote
from streambuild.warehouse.blame import blame, blame_query
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import ServerError

# Any other table function may connect to something.
_LOCAL_TABLE_FUNCTIONS = words("""
    VALUES NUMBERS NUMBERS_MT ZEROS ZEROS_MT NULL FORMAT VIEW GENERATERANDOM GENERATE_SERIES GENERATESERIES
""")
_UNKNOWN_NAMES = ("UNKNOWN_IDENTIFIER", "UNKNOWN_FUNCTION", "UNKNOWN_TYPE")
_MOST_MISTAKES = 20


class NeedsTarget(Exception):
    """A model needs something that exists only on the real server. The message says what."""


class EmptyBuild:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.ddl = client.ddl
        self._engines = client.value("SELECT groupArray(name) FROM system.table_engines")
        functions = client.value("SELECT groupArray(upper(name)) FROM system.table_functions")
        self._connecting = set(functions) - _LOCAL_TABLE_FUNCTIONS

    def create_stand_in(self, model: Model) -> bool:
        """Creates a Memory table with the model's columns, so that its readers can be checked.

        It stands in for a view, or for a table that could not be created. Returns False if a type is wrong.
        """
        if not are_typed(model.columns) or model.parameters:
            return True
        create = self.ddl.create_table(model.relation, model.columns, Storage("Memory"))
        error = self.attempt(create)
        return error is None or error.name == "TABLE_ALREADY_EXISTS"

    def create_table(self, model: Model) -> list[Diagnostic]:
        assert model.storage
        storage = _on_one_disk(model.storage)
        subject = f"ClickHouse rejects the table of `{model.name}`"
        if storage.family not in self._engines:
            error = ServerError(f"Unknown table engine {storage.family}", "UNKNOWN_STORAGE")
            hint = did_you_mean(storage.family, self._engines)
            return [blame(error, subject, model.file, 1, model.authored, hint)]
        if not keeps_rows_inside(storage.engine):
            raise NeedsTarget(f"a {storage.family} table connects to something outside")
        failure = self.attempt(self.ddl.create_table(model.relation, model.columns, storage))
        if failure and re.search(r"No such (volume|disk)|graphite", failure.message, re.IGNORECASE):
            raise NeedsTarget("its table relies on the server's configuration")
        # A wrong type is reported where the query names it.
        if failure is None or self.check_types(model):
            return []
        return [blame(failure, subject, model.file, 1, model.authored)]

    def check_query(self, model: Model, select: str, *, has_table: bool) -> list[Diagnostic]:
        """Checks the query alone, and then in a materialized view, which allows less."""
        errors = list(self.mistakes_in(with_made_up_arguments(select)))
        errors = [error for error in errors if not model.parameters or error.name in CERTAIN_ERRORS]
        if not errors and model.storage:
            if not has_table or model.schedule:
                return self.check_types(model)
            create = self.ddl.create_feed(
                names.feed(model.name), model.relation, insertable(select, model.storage)
            )
            errors += filter(None, [self.attempt(create)])
        return [_in_query(model, error) for error in errors]

    def check_types(self, model: Model) -> list[Diagnostic]:
        """Checks that a table can store each column's type."""
        statements = (
            temporary_table([column], Storage("Memory")) for column in model.columns if model.storage
        )
        errors = map(self.attempt, statements)
        return [_in_query(model, error) for error in errors if error]

    def mistakes_in(self, select: str) -> Iterator[ServerError]:
        """The server stops at the first unknown name, so each is blanked out in turn to find the next."""
        if function := self._connecting_function(select):
            raise NeedsTarget(f"it reads from {function}()")
        error = self.attempt(f"DESCRIBE {subquery(select)}")
        if error and (outside := _outside_object(error)):
            raise NeedsTarget(f"it reads {outside}, which is not in the project")
        for _ in range(_MOST_MISTAKES):
            if error is None:
                return
            yield error
            blanked = _blanked(select, error)
            if blanked == select:
                return
            select = blanked
            error = self.attempt(f"DESCRIBE {subquery(select)}", cast_keep_nullable=1)
            # Any other error may have been caused by the blanking itself.
            error = error if error and error.name in _UNKNOWN_NAMES else None

    def attempt(self, sql: str, **settings: int) -> ServerError | None:
        try:
            self.client.execute(sql, settings)
        except ServerError as error:
            return error
        return None

    def _connecting_function(self, select: str) -> str | None:
        tokens = tokenize(select)
        for index, token in enumerate(tokens):
            is_table = key_at(tokens, index - 1) in ("FROM", "JOIN", "IN", ",", "(")
            if (
                is_table
                and key_at(tokens, index + 1) == "("
                and unquote(token.text).upper() in self._connecting
            ):
                return token.text
        return None


def _on_one_disk(storage: Storage) -> Storage:
    """The storage without replication and storage policies, which only the real server has."""
    engine = storage.engine
    if not engine.startswith(storage.family):
        arguments = re.sub(r"^\(\s*'[^']*'\s*,\s*'[^']*'\s*,?", "(", "".join(engine.partition("(")[1:]))
        engine = storage.family + arguments
    settings = {
        key: value for key, value in storage.settings.items() if key not in ("storage_policy", "disk")
    }
    return replace(storage, engine=engine, settings=settings)


def _named_in(error: ServerError) -> str | None:
    found = re.search(r"[`']([^`']+)[`']|family: (\w+)", error.summary)
    return found and (found[1] or found[2])


def _outside_object(error: ServerError) -> str | None:
    if error.name in ("UNKNOWN_TABLE", "UNKNOWN_DATABASE"):
        database = re.search(r"Database (\S+) does not exist", error.message)
        return f"the database {database[1]}" if database else f"the table {_named_in(error)}"
    return "a dictionary" if re.search(r"Dictionary .* not found", error.message) else None


def _blanked(select: str, error: ServerError) -> str:
    name = _named_in(error)
    if error.name not in _UNKNOWN_NAMES or name is None:
        return select
    tokens = flatten(nest(tokenize(select)))
    spelled = [piece for part in name.split(".") for piece in (".", part)][1:]
    for start in reversed(range(len(tokens))):
        end = start + len(spelled)
        if [unquote(token.text) for token in tokens[start:end]] != spelled or not tokens[start].is_name:
            continue
        is_call, before = key_at(tokens, end) == "(", key_at(tokens, start - 1)
        if error.name == "UNKNOWN_TYPE":
            blank = "String"
        elif before not in ("AS", ".", "::") and is_call == (error.name == "UNKNOWN_FUNCTION"):
            blank = "NULL"
        else:
            continue
        first, last = tokens[start].start, tokens[end - 1 + is_call].end
        select = select[:first] + blank + select[last:]
        if is_call:
            return _blanked(select, error)
    return select


def _in_query(model: Model, error: ServerError) -> Diagnostic:
    """Places an error in the model's file. A name that a macro wrote is placed at the macro's call."""
    subject = f"ClickHouse rejects the query of `{model.name}`"
    found = blame_query(error, subject, model)
    name = _named_in(error)
    if found.column or not name or name not in model.query.text:
        return found
    line = model.line_at(model.query.text.index(name))
    return replace(found, line=line, excerpt=model.authored.split("\n")[line - 1])
