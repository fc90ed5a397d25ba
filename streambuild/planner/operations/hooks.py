"""Running the author's own statements after a build."""

from collections.abc import Iterator

from streambuild.frozen import frozen
from streambuild.planner.operations.base import Operation, Statement, comment


@frozen
class HookStatement:
    sql: str
    file: str
    line: int


@frozen
class RunHooks(Operation):
    """Stops at the first statement that fails. Nothing is undone."""

    statements: tuple[HookStatement, ...]
    # Notes that all of them have run.
    record: Statement

    def script(self) -> Iterator[str]:
        for hook in self.statements:
            yield f"{comment(f'Hook {hook.file}:{hook.line}')}\n{hook.sql};"
        yield from self.record.script()
