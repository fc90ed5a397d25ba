"""Follows names through a query that sqlglot has parsed, by ClickHouse's rules of scope.

sqlglot's own lineage does not know that an alias is visible in its whole SELECT and hides a column.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import TypeAlias

from sqlglot import exp

Node: TypeAlias = exp.Expr
# Each a table, a column and, if only a part of that column's JSON is read, a path such as `$.items[0].sku`.
Origins: TypeAlias = set[tuple[str, str, str]]
# Marks the functions that read a path. It also keeps sqlglot from parsing some of them in ways of its own.
JSON_PREFIX = "_streambuild_json_"


@dataclass(eq=False)
class _Scope:
    select: exp.Select
    outer: "_Scope | None"
    ctes: dict[str, Node] = field(default_factory=dict)
    aliases: dict[str, Node] = field(default_factory=dict)
    # The aliases that come from WITH. Subqueries can see these too.
    shared: set[str] = field(default_factory=set)
    # By alias: a table's name, or the branches of a subquery.
    tables: "dict[str, str | list[_Scope]]" = field(default_factory=dict)
    # Aliases that are being expanded. Inside its own definition, a name means the column.
    expanding: set[str] = field(default_factory=set)


class Tracer:
    def __init__(self, known: Mapping[str, Sequence[str]]) -> None:
        """`known` gives each table's columns. The list is empty where they are unknown."""
        self._known = known
        self._entered: set[int] = set()

    def outputs(self, tree: Node, names: Sequence[str]) -> dict[str, Origins] | None:
        branches = self._branches(tree, None)
        if len(branches) != 1 or len(branches[0].select.expressions) != len(names):
            return None
        return {name: self._output(branches[0], index) for index, name in enumerate(names)}

    def _branches(self, query: Node, outer: _Scope | None) -> list[_Scope]:
        if id(query) in self._entered:
            return []  # A recursive CTE.
        self._entered.add(id(query))
        if query.args.get("with_") and not isinstance(query, exp.Select):
            outer = _with_ctes(_Scope(exp.Select(), outer), query)
        if isinstance(query, exp.SetOperation):
            found = self._branches(query.left, outer)
            found += self._branches(query.right, outer) if isinstance(query, exp.Union) else []
        elif isinstance(query, exp.Subquery | exp.Paren):
            found = self._branches(query.this, outer)
        else:
            found = [self._scope(query, outer)] if isinstance(query, exp.Select) else []
        self._entered.remove(id(query))
        return found

    def _scope(self, select: exp.Select, outer: _Scope | None) -> _Scope:
        scope = _with_ctes(_Scope(select, outer), select)
        for output in select.expressions:
            scope.aliases |= {node.alias: node.this for node in _own(output) if isinstance(node, exp.Alias)}
        for clause in filter(None, [select.args.get("from_"), *(select.args.get("joins") or ())]):
            if clause.text("kind").upper() == "ARRAY":
                arrays = [clause.this, *clause.expressions]
                scope.aliases |= {array.alias: array.this for array in arrays if array.alias}
            else:
                table = clause.this.this if isinstance(clause.this, exp.Final) else clause.this
                scope.tables[table.alias_or_name] = self._table(table, scope)
        return scope

    def _table(self, table: Node, scope: _Scope) -> str | list[_Scope]:
        if not isinstance(table, exp.Table):
            return self._branches(table, scope)
        if not isinstance(table.this, exp.Identifier):
            return []  # A table function.
        for level in _outwards(scope):
            if not table.db and table.name in level.ctes:
                return self._branches(level.ctes[table.name], level)
        return ".".join(filter(None, (table.db, table.name)))

    def _output(self, scope: _Scope, index: int) -> Origins:
        output = scope.select.expressions[index]
        return self._name(scope, output.alias) if output.alias else self._expression(scope, output)

    def _expression(self, scope: _Scope, expression: Node) -> Origins:
        found: Origins = set()
        for node in expression.walk(prune=lambda node: isinstance(node, exp.Query) or _reads_a_part(node)):
            if _reads_a_part(node):
                found |= self._part(scope, node)
            elif isinstance(node, exp.Column) and not node.is_star:
                found |= self._path(scope, [part.name for part in node.parts])
            elif isinstance(node, exp.Anonymous) and node.name in scope.shared:
                # A lambda that WITH has named.
                found |= self._name(scope, node.name)
            elif isinstance(node, exp.Query):
                for branch in self._branches(node, scope):
                    found.update(*(self._output(branch, i) for i in range(len(branch.select.expressions))))
        return found

    def _part(self, scope: _Scope, call: Node) -> Origins:
        function, (whole, *keys) = call.name.removeprefix(JSON_PREFIX), call.expressions
        found = self._expression(scope, whole)
        others = [self._expression(scope, key) for key in keys]
        if function in ("JSONExtract", "JSONExtractKeysAndValues"):
            keys = keys[:-1]  # The last names a type.
        steps = "".join(takewhile(bool, (_step(function, key) for key in keys)))
        steps += "[*]" * (function == "JSONExtractArrayRaw" and not any(others))
        return _deeper(found, steps, begins=function != "tupleElement").union(*others)

    def _path(self, scope: _Scope, parts: list[str]) -> Origins:
        """Traces `a.b`: a column of the table `a`, a column named `a.b`, or a field of the column `a`."""
        if len(parts) > 1 and parts[0] in scope.tables:
            tables, parts = [scope.tables[parts[0]]], parts[1:]
        elif len(parts) > 1 and any(self._has(table, ".".join(parts)) for table in scope.tables.values()):
            tables = list(scope.tables.values())
        else:
            return _deeper(self._name(scope, parts[0]), "".join(map(_key, parts[1:])))
        whole = any(self._has(table, ".".join(parts)) for table in tables)
        if whole:
            return self._first_of(tables, ".".join(parts))
        return _deeper(self._first_of(tables, parts[0]), "".join(map(_key, parts[1:])))

    def _name(self, scope: _Scope, name: str) -> Origins:
        if name not in scope.expanding:
            for level in _outwards(scope):
                if name in (level.aliases if level is scope else level.shared):
                    scope.expanding.add(name)
                    found = self._expression(scope, level.aliases[name])
                    scope.expanding.remove(name)
                    return found
        return self._first_of(list(scope.tables.values()), name)

    def _first_of(self, tables: Sequence[str | list[_Scope]], name: str) -> Origins:
        """The leftmost table that has the column, else the leftmost that may have it."""
        for wanted in (True, None):
            for table in tables:
                if self._has(table, name) is wanted:
                    return {(table, name, "")} if isinstance(table, str) else self._selected(table, name)
        return set()

    def _has(self, table: str | list[_Scope], name: str) -> bool | None:
        if isinstance(table, str):
            return name in self._known[table] if self._known.get(table) else None
        if not table:
            return False
        if name in _names(table[0]):
            return True
        answers = [self._has(inner, name) for inner in _starred(table[0])]
        return True if True in answers else None if None in answers else False

    def _selected(self, branches: list[_Scope], name: str) -> Origins:
        """The first branch of a UNION names the columns; the others match it by position."""
        names = _names(branches[0])
        found: Origins = set()
        for branch in branches:
            own = _names(branch)
            if name in names and len(own) == len(names) and not _starred(branch):
                found |= self._output(branch, names.index(name))
            elif name in own:
                found |= self._output(branch, own.index(name))
            else:
                found |= self._first_of(_starred(branch), name)
        return found


def _reads_a_part(node: Node) -> bool:
    return isinstance(node, exp.Anonymous) and node.name.startswith(JSON_PREFIX) and bool(node.expressions)


def _key(name: str) -> str:
    return f".{name}" if name.isidentifier() else f'."{name}"'


def _step(function: str, key: Node) -> str:
    """One argument as a step of a path. Empty for one that is computed, or that counts from the end."""
    if not isinstance(key, exp.Literal):
        return ""
    if key.is_string:
        return key.name.removeprefix("$") if function.startswith("JSON_") else _key(key.name)
    return f"[{int(key.name) - 1}]" if key.is_int and int(key.name) and function != "tupleElement" else ""


def _deeper(origins: Origins, steps: str, begins: bool = False) -> Origins:
    """Follows a path into a value that has one origin. Unless it `begins` one, that must be JSON already."""
    if len(origins) != 1:
        return origins
    ((table, column, path),) = origins
    return {(table, column, (path or "$") + steps)} if path or begins else origins


def _with_ctes(scope: _Scope, query: Node) -> _Scope:
    for cte in query.args["with_"].expressions if query.args.get("with_") else ():
        if cte.args.get("scalar"):
            scope.aliases[cte.alias] = cte.this
            scope.shared.add(cte.alias)
        else:
            scope.ctes[cte.alias] = cte.this
    return scope


def _outwards(scope: _Scope | None) -> Iterator[_Scope]:
    while scope:
        yield scope
        scope = scope.outer


def _own(expression: Node) -> Iterator[Node]:
    """The expression's nodes, without those inside its subqueries."""
    return expression.walk(prune=lambda node: isinstance(node, exp.Query))


def _names(scope: _Scope) -> list[str]:
    return [output.alias_or_name for output in scope.select.expressions]


def _starred(scope: _Scope) -> list[str | list[_Scope]]:
    """The tables whose columns the SELECT passes on with a star."""
    return [
        table
        for output in scope.select.expressions
        if output.is_star or isinstance(output, exp.Columns | exp.Apply)
        for alias, table in scope.tables.items()
        if output.text("table") in ("", alias)
    ]
