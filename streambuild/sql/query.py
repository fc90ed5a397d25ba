"""An author's SELECT, kept as written, with holes where it names its inputs."""

from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from streambuild.sql.quoting import identifier

RefType: TypeAlias = Literal["reference", "mutable"]


@dataclass(frozen=True)
class Reference:
    """One `__ref(...)` or `__source(...)` call. Its span includes the alias and FINAL that follow it."""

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


@dataclass(frozen=True)
class Binding:
    """What stands in for a reference: a quoted table name, a table function or a subquery in brackets."""

    sql: str
    # The alias to use if the author gave none, so that `tbl__m.column` works whatever `sql` is.
    alias: str
    # Whether to read with FINAL. None keeps the author's choice.
    final: bool | None = None


@dataclass(frozen=True)
class Query:
    """A SELECT with its macros expanded and no trailing semicolon. The text may end in a line comment."""

    text: str
    references: tuple[Reference, ...]

    def knowing(self, sources: Container[str]) -> "Query":
        """`__ref` may name a source. Such a call then counts as `__source`, in fingerprints too."""
        known = (replace(it, function="source") if it.name in sources else it for it in self.references)
        return Query(self.text, tuple(known))

    def render(self, bind: Callable[[Reference], Binding]) -> str:
        pieces = []
        position = 0
        for reference in self.references:
            binding = bind(reference)
            pieces += [self.text[position : reference.start], binding.sql]
            if reference.in_from:
                pieces.append(f" AS {reference.alias or identifier(binding.alias)}")
                if reference.final if binding.final is None else binding.final:
                    pieces.append(" FINAL")
            # Keeps the author's line numbers when a call spans several lines.
            pieces.append("\n" * self.text.count("\n", reference.start, reference.end))
            position = reference.end
        return "".join([*pieces, self.text[position:]])


def subquery(select: str) -> str:
    # The line break ends a trailing comment.
    return f"(\n{select}\n)"
