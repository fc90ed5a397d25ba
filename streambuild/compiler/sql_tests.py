"""Compiles SQL tests into SELECTs that need no database: mocks and real models become CTEs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from streambuild.catalog import Column
from streambuild.compiler.blocks import Block, Body, Reader, require_names
from streambuild.compiler.graph import Assertion, Comparison, Model, SqlTest, reachable
from streambuild.compiler.model import ModelDraft
from streambuild.compiler.namespace import Namespace
from streambuild.errors import did_you_mean
from streambuild.project import values
from streambuild.project.files import find_files, name_of
from streambuild.project.schema import Rule
from streambuild.project.sources import Source
from streambuild.sql.lexer import Token, flatten
from streambuild.sql.mocks import with_columns
from streambuild.sql.names import raw
from streambuild.sql.outputs import read_output
from streambuild.sql.parameters import with_made_up_arguments
from streambuild.sql.query import Binding, Query, Reference, subquery
from streambuild.sql.quoting import identifier, unquote
from streambuild.sql.select import is_cte, parse_selects, with_items

TEST_KEYS: dict[str, Rule] = {
    "name": values.text,
    "description": values.verbatim,
    "mode": values.one_of("model", "macro"),
}
_ROLES = ("__source__", "__ref__", "__expected__", "__assert__")
_MACRO_SIDES = ("__macro_actual__", "__macro_expected__")


def compile_tests(reader: Reader, names: Namespace) -> tuple[SqlTest, ...]:
    tests = []
    for file in find_files(reader.settings.root, "tests", ".sql", reader.problems):
        blocks = list(reader.blocks(file, "TEST"))
        require_names(blocks)
        taken = set()
        for block in blocks:
            keys = block.check(block.header.values, TEST_KEYS)
            name = keys.get("name", name_of(file, ".sql"))
            if name in taken and "name" in keys:
                block.error(("name",), f"Two tests in this file are named `{name}`.", "Rename one.")
            taken.add(name)
            body = reader.body(block.sql)
            if body and (test := _Test(block, body, names).compile(name, keys.get("mode") == "macro")):
                tests.append(test)
    return tuple(tests)


@dataclass(eq=False)
class _Item:
    """One entry of the test's WITH."""

    name: str
    tokens: Sequence[Token]
    mentions: set[str]
    references: list[Reference]

    @property
    def role(self) -> str | None:
        return next((role for role in _ROLES if self.name.startswith(role)), None)

    @property
    def subject(self) -> str:
        return self.name.removeprefix(self.role or "")

    @property
    def columns(self) -> list[str] | None:
        """The names of the item's columns, or None if its text does not name them all."""
        outputs = parse_selects(self.tokens[-1].inner)[0].outputs
        names = [read_output(tokens).name if tokens else None for tokens in outputs]
        return None if None in names or self.tokens[1].key == "(" else [name for name in names if name]


class _Test:
    def __init__(self, block: Block, body: Body, names: Namespace) -> None:
        self.block, self.body, self.names = block, body, names
        self.items: dict[str, _Item] = {}
        # By logical name: the mocks, and every input that has been resolved.
        self.mocks: dict[str, _Item] = {}
        self.inputs: dict[str, Model | Source] = {}

    def compile(self, name: str, of_macros: bool) -> SqlTest | None:
        """The compiled test, or None if it has a mistake or tests a disabled model."""
        self._read_items()
        mentioned = [item.subject for item in self.items.values() if item.role == "__expected__"]
        mentioned += [reference.name for reference in self.body.query.references]
        if self.body.file_text.errors or any(model in self.names.disabled for model in mentioned):
            return None
        if not self._resolve_inputs():
            return None
        cases = self._macro_cases() if of_macros else self._model_cases()
        models = tuple(dict.fromkeys(m for m in mentioned if m in self.names.drafts and m not in self.mocks))
        return SqlTest(
            name=name, file=self.block.whole.file, line=self.block.line, models=models, cases=cases
        )

    def _error(self, item: _Item, message: str, hint: str | None) -> None:
        self.body.file_text.error(message, item.tokens[0].start, hint)

    def _read_items(self) -> None:
        select, *others = parse_selects(self.body.nested)
        if others or [token.key for token in select.tokens[-2:]] != ["SELECT", "1"]:
            hint = "Write `WITH name AS (...), ... SELECT 1`."
            self.body.file_text.error(
                "A test is CTEs and a closing `SELECT 1`.", self.body.nested[-1].start, hint
            )
            return
        for tokens in filter(None, with_items(select)):
            name = unquote(tokens[0 if is_cte(tokens) else -1].text)
            mentions = {unquote(token.text) for token in flatten(tokens) if token.is_name}
            references = [
                r for r in self.body.query.references if tokens[0].start <= r.start < tokens[-1].end
            ]
            item = _Item(name, tokens, mentions, references)
            if not is_cte(tokens) and (item.role or not tokens[-1].is_name):
                self._error(item, "This is not a CTE.", "Write `name AS (SELECT ...)`.")
            elif name in self.items:
                self._error(item, f"Two CTEs are named `{name}`.", "Rename one.")
            elif name.startswith("__") and not item.role and name not in _MACRO_SIDES:
                subject = name.rpartition("__")[2]
                meant = did_you_mean(name, [*(role + subject for role in _ROLES), *_MACRO_SIDES])
                self._error(
                    item, f"`{name}` starts with `__`, but is no mock, expectation or assertion.", meant
                )
            self.items[name] = item

    def _resolve_inputs(self) -> bool:
        wanted = list(self.body.query.references)
        for item in self.items.values():
            start = item.tokens[0].start
            if item.role in ("__source__", "__ref__"):
                if self.mocks.get(item.subject, item).role != item.role:
                    self._error(item, f"`{item.subject}` is mocked twice.", "Remove one of the mocks.")
                self.mocks[item.subject] = item
            if item.role not in (None, "__assert__") and item.subject not in self.names.disabled:
                is_source = item.role == "__source__" or (
                    item.role == "__ref__" and self.names.is_source(item.subject)
                )
                wanted.append(Reference("source" if is_source else "ref", item.subject, None, start, start))
        found = [(reference.name, self.names.resolve(reference, self.body.file_text)) for reference in wanted]
        self.inputs = {name: it.model if isinstance(it, ModelDraft) else it for name, it in found if it}
        for item in self.items.values():
            if item.role not in (None, "__assert__") and item.subject in self.inputs:
                self._check_columns(item)
        return all(it for _, it in found)

    def _check_columns(self, item: _Item) -> None:
        known = [column.name for column in _columns_of(self.inputs[item.subject])]
        draft = self.names.drafts.get(item.subject)
        report = self.body.file_text.error if item.role == "__expected__" else self.body.file_text.warn
        if not known or (draft and not draft.all_columns):
            return
        for name in item.columns or ():
            if name not in known:
                hint = did_you_mean(name, known) or "Remove it."
                report(f"`{name}` is not a column of `{item.subject}`.", item.tokens[0].start, hint)

    def _macro_cases(self) -> tuple[Comparison | Assertion, ...]:
        missing = [side for side in _MACRO_SIDES if side not in self.items]
        for side in missing:
            self.block.error(
                ("mode",), f"A macro test needs a CTE named `{side}`.", f"Add `{side} AS (SELECT ...)`."
            )
        for item in self.items.values():
            if item.role:
                self._error(
                    item, f"A macro test cannot hold `{item.name}`.", "Move it into a test of its own."
                )
        if missing:
            return ()
        actual, expected = (self._query(self.items[side]) for side in _MACRO_SIDES)
        return (Comparison("macro", actual, expected),)

    def _model_cases(self) -> tuple[Comparison | Assertion, ...]:
        cases: list[Comparison | Assertion] = []
        for item in self.items.values():
            if item.name in _MACRO_SIDES:
                self._error(item, f"`{item.name}` belongs in a macro test.", "Write `TEST (mode macro);`.")
            elif item.role == "__assert__":
                cases.append(Assertion(item.subject, self._query(item)))
            elif item.role == "__expected__" and item.subject in self.mocks:
                self._error(
                    item, f"`{item.subject}` is both mocked and expected.", "Mock its inputs instead."
                )
            elif item.role == "__expected__" and self._parameters(item.subject):
                hint = f'Give them in an assertion: __ref("{item.subject}")(name = value).'
                self._error(item, f"`{item.subject}` takes parameters, so it has no rows to expect.", hint)
            elif item.role == "__expected__":
                actual = self._assemble(item, f"SELECT * FROM {_cte(item.subject)}", [item.subject])
                columns = tuple(column for column in _columns_of(self.inputs[item.subject]) if column.type)
                cases.append(Comparison(item.subject, actual, self._query(item), columns))
        if not cases and not self.body.file_text.errors:
            self.block.error(
                (), "This test checks nothing.", "Add an `__expected__MODEL` or `__assert__NAME` CTE."
            )
        return tuple(cases)

    def _query(self, item: _Item) -> str:
        return self._assemble(item, *self._with_helpers(item))

    def _with_helpers(self, item: _Item) -> tuple[str, list[str]]:
        """A SELECT of the item's rows, and the inputs that it reads.

        The test's ordinary CTEs are nested inside that SELECT, so that the models cannot see them.
        """
        needed = reachable([item.name], {name: each.mentions for name, each in self.items.items()})
        items = [each for name, each in self.items.items() if name in needed]
        texts = ",\n".join(self._render(_part(self.body.query, each)) for each in items)
        inputs = [reference.name for each in items for reference in each.references]
        return f"WITH {texts}\nSELECT * FROM {identifier(item.name)}", inputs

    def _assemble(self, case: _Item, select: str, inputs: Sequence[str]) -> str:
        """Adds a CTE before the SELECT for each input that it needs, directly or through other inputs."""
        ctes: dict[str, str] = {}
        started: dict[str, str] = {}
        pending = [(name, False) for name in reversed(inputs)]
        while pending:
            name, finished = pending.pop()
            if finished:
                ctes[name] = started[name]
            elif name not in started:
                started[name], reads = self._input(case, name)
                pending += [(name, True), *((read, False) for read in reversed(reads))]
            elif name not in ctes and name in self.mocks:
                self._error(
                    self.mocks[name], f"The mock of `{name}` depends on itself.", "Give it rows of its own."
                )
        listed = ",\n".join(f"{_cte(name)} AS {subquery(sql)}" for name, sql in ctes.items())
        return f"WITH {listed}\nSELECT * FROM {subquery(select)}" if ctes else select

    def _input(self, case: _Item, name: str) -> tuple[str, Sequence[str]]:
        if (mock := self.mocks.get(name)) and name in self.inputs:
            rows, reads = self._with_helpers(mock)
            return _stand_in(self.inputs[name], rows, mock.columns), reads
        if draft := self.names.drafts.get(name):
            return with_made_up_arguments(self._render(draft.model.query)), draft.model.inputs
        if name in self.names.project.sources:
            hint = f"Add `__source__{name} AS (SELECT ...)`, or mock a model between the two."
            self._error(case, f"`{case.name}` depends on the source `{name}`, which has no mock.", hint)
        return "", ()

    def _render(self, query: Query) -> str:
        return query.render(self._bind)

    def _bind(self, reference: Reference) -> Binding:
        name, drafts = reference.name, self.names.drafts
        sql, model = _cte(name), drafts[name].model if name in drafts else None
        if model and reference.arguments and name not in self.mocks:
            sql = subquery(self._render(model.query))
        elif reference.arguments or reference.is_looked_up:
            sql = f"(SELECT * FROM {sql})"
        elif (source := self.names.project.sources.get(name)) and not reference.with_rejected:
            sql = source.readable_rows(sql)
        return Binding(
            sql, _alias(name, drafts, self.names.project.sources), False, model.key if model else ()
        )

    def _parameters(self, name: str) -> Mapping[str, str]:
        return self.names.drafts[name].model.parameters if name in self.names.drafts else {}


def _columns_of(mocked: Model | Source) -> Sequence[Column]:
    return mocked.columns if isinstance(mocked, Model) else mocked.known_columns


def _stand_in(mocked: Model | Source, rows: str, given: Sequence[str] | None) -> str:
    return (
        with_columns(rows, mocked.columns) if isinstance(mocked, Model) else mocked.mocked_rows(rows, given)
    )


def _cte(name: str) -> str:
    return identifier(f"__test__{name}")


def _alias(name: str, drafts: Mapping[str, ModelDraft], sources: Mapping[str, Source]) -> str:
    if name in sources:
        return sources[name].alias
    return drafts[name].model.relation if name in drafts else raw(name)


def _part(query: Query, item: _Item) -> Query:
    start = item.tokens[0].start
    references = (replace(it, start=it.start - start, end=it.end - start) for it in item.references)
    return Query(query.text[start : item.tokens[-1].end], tuple(references))
