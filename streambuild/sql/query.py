"""An author's SELECT, kept as written, with holes where it names its inputs."""

from collections.abc import Callable, Container
from dataclasses import replace
from typing import Literal, TypeAlias

from streambuild.frozen import frozen
from streambuild.sql.dictionary_calls import inline_call
from streambuild.sql.parameters import read_arguments, with_arguments
from streambuild.sql.quoting import identifier

RefType: TypeAlias = Literal["reference", "mutable"]


@frozen
class Reference:
    """One `__ref(...)` or `__source(...)` call. Its span includes the arguments, alias and FINAL after it."""

    function: Literal["ref", "source"]
    name: str
    ref_type: RefType | None
    start: int
    end: int
    # The alias as the author spelled it, quotes included.
    alias: str | None = None
    final: bool = False
    # False where no alias may follow, as in `x IN __ref("m")`.
    in_from: bool = True
    # For a view that takes parameters, with the brackets: `(day = today())`.
    arguments: str = ""
    # It names the dictionary of a call such as `dictGet`.
    is_looked_up: bool = False
    # `messages="all"`: it also reads the messages of a Kafka source that were set aside.
    with_rejected: bool = False


@frozen
class Binding:
    """What stands in for a reference: a quoted table name, a table function or a subquery in brackets."""

    sql: str
    # The alias to use if the author gave none, so that `tbl__m.column` works whatever `sql` is.
    alias: str
    # Whether to read with FINAL. None keeps the author's choice.
    final: bool | None = None
    # The key of the dictionary that a subquery stands in for.
    key: tuple[str, ...] = ()


@frozen
class Query:
    """A SELECT with its macros expanded and no trailing semicolon. The text may end in a line comment."""

    text: str
    references: tuple[Reference, ...]

    def knowing(self, sources: Container[str]) -> "Query":
        """`__ref` may name a source. Such a call then counts as `__source`, in fingerprints too."""
        if not any(it.name in sources for it in self.references):
            return self
        known = (replace(it, function="source") if it.name in sources else it for it in self.references)
        return Query(self.text, tuple(known))

    def render(self, bind: Callable[[Reference], Binding]) -> str:
        pieces = []
        stand_ins: dict[str, Binding] = {}
        position = 0
        for reference in self.references:
            binding = bind(reference)
            sql, is_subquery = binding.sql, binding.sql.startswith("(")
            if reference.is_looked_up and is_subquery:
                stand_ins[sql := f"_streambuild_dictionary_{reference.start}"] = binding
            elif given := reference.arguments:
                sql = with_arguments(sql, read_arguments(given)) if is_subquery else sql + given
            pieces += [self.text[position : reference.start], sql]
            if reference.in_from:
                pieces.append(f" AS {reference.alias or identifier(binding.alias)}")
                if reference.final if binding.final is None else binding.final:
                    pieces.append(" FINAL")
            # Keeps the author's line numbers when a call spans several lines.
            breaks = self.text.count("\n", reference.start, reference.end) - reference.arguments.count("\n")
            pieces.append("\n" * breaks)
            position = reference.end
        rendered = "".join([*pieces, self.text[position:]])
        # Inner calls first, since a rewritten call repeats its arguments.
        for placeholder, binding in reversed(stand_ins.items()):
            rendered = inline_call(rendered, placeholder, binding.sql, binding.key)
        return rendered


def subquery(select: str) -> str:
    # The line break ends a trailing comment.
    return f"(\n{select}\n)"


def joining_globally(select: str) -> str:
    """For a query that reads several shards: each join and IN sees the rows of all of them."""
    return f"SELECT * FROM {subquery(select)} SETTINGS distributed_product_mode = 'global'"
