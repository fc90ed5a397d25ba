"""Shows the results of tests, audits and `verify` in the terminal."""

import json
from collections.abc import Iterator, Sequence

import click

from streambuild.checks.audits import AuditResult
from streambuild.checks.sql_tests.report import DifferingRow, RowDiff, SqlTestResult
from streambuild.checks.verify.report import BucketDifference, ModelVerification, Verification
from streambuild.cli.options import command_line
from streambuild.cli.output import print_diagnostics, say, styled
from streambuild.wording import counted

_LABELS = {
    "passed": ("pass", "green"), "failed": ("FAIL", "red"), "error": ("ERROR", "red"),
    "warned": ("warn", "yellow"), "warming_up": ("skip", None), "not_built": ("skip", None),
    "matches": ("match", "green"), "partial": ("part", "yellow"), "differs": ("FAIL", "red"),
    "unjudged": ("skip", None),
}  # fmt: skip
_INDENT = " " * 7
_WIDEST_CELL = 60
_SHOWN_BUCKETS = 10
_SHOWN_EXAMPLES = 3


def _headline(outcome: str, name: str, detail: str) -> None:
    label, color = _LABELS[outcome]
    label = styled(label.ljust(len(_INDENT)), color, bold=color == "red", dim=color is None)
    click.echo(f"{label}{styled(name)}" + f"  {styled(detail, dim=True)}" * bool(detail))


def print_test(result: SqlTestResult) -> None:
    _headline(result.outcome, result.name, f"{result.file}:{result.line}")
    print_diagnostics(dict.fromkeys(case.error for case in result.cases if case.error))
    for case in result.cases:
        diff = case.diff
        if case.outcome != "failed":
            continue
        if case.kind == "assertion":
            say(f"{_INDENT}The assertion {case.name} returned {counted(diff.unexpected_count, 'row')}:")
        else:
            missing = f"{counted(diff.missing_count, 'row')} missing (-)"
            unexpected = f"{counted(diff.unexpected_count, 'row')} not expected (+)"
            parts = [missing] * bool(diff.missing) + [unexpected] * bool(diff.unexpected)
            say(f"{_INDENT}{case.name}: {', '.join(parts)}")
        _print_diff(diff)


def _print_diff(diff: RowDiff) -> None:
    lines = list(_paired(diff))
    rows = [
        [sign, *map(_cell, row.values), f"({row.copies} times)" * (row.copies > 1)] for sign, row, _ in lines
    ]
    header, *aligned = _aligned([["", *diff.columns, ""], *rows])
    say(_INDENT + "  ".join(header).rstrip(), dim=True)
    for (sign, _, changed), cells in zip(lines, aligned, strict=True):
        color = "red" if sign == "-" else "green"
        say(_INDENT + "  ".join(cells).rstrip(), color)
        if sign == "+" and changed:
            marks = (("^" * (index - 1 in changed)).ljust(len(cell)) for index, cell in enumerate(cells))
            say(_INDENT + "  ".join(marks).rstrip(), "yellow")
    if hidden := diff.missing_count + diff.unexpected_count - sum(row.copies for _, row, _ in lines):
        say(f"{_INDENT}and {hidden:,} more", dim=True)
    say()


def _paired(diff: RowDiff) -> Iterator[tuple[str, DifferingRow, set[int]]]:
    """Pairs each missing row with the most similar unexpected one, and says which columns differ."""

    def changes(first: DifferingRow, second: DifferingRow) -> set[int]:
        return {index for index, value in enumerate(first.values) if value != second.values[index]}

    pairs = [(missing, unexpected) for missing in diff.missing for unexpected in diff.unexpected]
    twins: dict[DifferingRow, DifferingRow] = {}
    for missing, unexpected in sorted(pairs, key=lambda pair: len(changes(*pair))):
        alike = len(changes(missing, unexpected)) < len(diff.columns)
        if alike and missing not in twins and unexpected not in twins.values():
            twins[missing] = unexpected
    for row in diff.missing:
        changed = changes(row, twins[row]) if row in twins else set()
        yield "-", row, changed
        if row in twins:
            yield "+", twins[row], changed
    yield from (("+", row, set()) for row in diff.unexpected if row not in twins.values())


def print_audit(result: AuditResult) -> None:
    place = f"{result.file}:{result.line}" if result.violations else ""
    _headline(result.outcome, result.name, result.reason or place)
    print_diagnostics(filter(None, [result.error]))
    if result.violations:
        say(f"{_INDENT}{counted(result.violations, 'failing row')}. {result.description}".rstrip())
        _print_rows(
            [list(result.sample[0]), *(list(row.values()) for row in result.sample)] if result.sample else []
        )
        if hidden := result.violations - len(result.sample):
            say(f"{_INDENT}and {hidden:,} more", dim=True)
        say()


def print_verification(found: Verification) -> None:
    for model in found.models:
        _print_model(model)
    for sink in found.sinks:
        if sink.state == "not_built":
            _headline("not_built", sink.name, "the sink is not built")
        else:
            figures = f"{counted(sink.delivered, 'row')} delivered, {sink.backlog:,} waiting"
            detail = sink.error or f"{figures}; the destination itself is not read"
            _headline("failed" if sink.error else "passed", sink.name, detail)
    for source in found.sources:
        if source.redelivered:
            say(
                f"\n{source.source}: {counted(source.redelivered, 'message')} redelivered, in "
                f"{counted(source.extra_landings, 'extra landing')}. A correct model counts each once.",
                "yellow",
            )
        if source.on_several_shards:
            say(
                f"\n{source.source}: "
                f"{counted(source.on_several_shards, 'message')} landed on several shards, "
                "and counted on each. Delete the copies from the landing table, then rebuild.",
                "red",
            )
    if wrong := [model.model for model in found.models if model.outcome == "differs"]:
        redelivered = [f"source:{source.source}" for source in found.sources if source.redelivered]
        selectors = (word for name in (*wrong, *redelivered) for word in ("--select", name))
        if repairs := [command_line(*model.repair) for model in found.models if model.repair]:
            say(
                "\n  ".join(["\nTo recompute only the times that differ, and keep all other rows:", *repairs])
            )
        say(f"\nTo recompute them:\n  {command_line('build', *selectors)}")
        if any(gap.actual_rows > gap.expected_rows for model in found.models for gap in model.differences):
            say("If the surplus rows were inserted by hand, that build asks before it drops them.", dim=True)


def _print_model(model: ModelVerification) -> None:
    if model.outcome in ("unjudged", "error"):
        _headline(model.outcome, model.model, model.reason or "")
        return
    how = "as a whole" if model.bucketing == "whole table" else f"by {model.bucketing}"
    _headline(model.outcome, model.model, f"{counted(model.rows, 'row')} against {model.input}, {how}")
    if model.differences:
        shown = model.differences[:_SHOWN_BUCKETS]
        _print_rows([["bucket", "expected", "found", "rows that are"], *map(_difference_row, shown)])
        if hidden := len(model.differences) - len(shown):
            say(f"{_INDENT}and {counted(hidden, 'more bucket')}", dim=True)
        examples = [example for difference in shown for example in difference.examples if example.values]
        if examples := examples[:_SHOWN_EXAMPLES]:
            _print_rows(
                [["such as", *examples[0].values], *([e.fault, *e.values.values()] for e in examples)]
            )
    if model.reason:
        say(f"{_INDENT}Not judged: {model.reason}.", dim=True)
    for note in model.notes:
        say(_INDENT + note, dim=True)


def _difference_row(difference: BucketDifference) -> list[object]:
    faults = {name: getattr(difference, name) for name in ("missing", "doubled", "unexpected", "changed")}
    return [
        difference.bucket + (f", shard {difference.shard}" if difference.shard else ""),
        f"{difference.expected_rows:,}",
        f"{difference.actual_rows:,}",
        ", ".join(f"{name}: {count:,}" for name, count in faults.items() if count),
    ]


def _print_rows(rows: Sequence[Sequence[object]]) -> None:
    """Prints aligned rows. The first row is the header."""
    for number, cells in enumerate(_aligned([[_cell(value) for value in row] for row in rows])):
        say(_INDENT + "  ".join(cells).rstrip(), dim=number == 0)


def _aligned(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [[cell.ljust(width) for cell, width in zip(row, widths, strict=True)] for row in rows]


def _cell(value: object) -> str:
    """A value as text. Strings that could be misread, such as an empty one or "NULL", are quoted."""
    if value is None:
        return "NULL"
    is_clear = (
        isinstance(value, str)
        and value not in ("", "NULL")
        and value == value.strip()
        and value.isprintable()
    )
    text = str(value) if is_clear else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _WIDEST_CELL else f"{text[: _WIDEST_CELL - 23]}...{text[-20:]}"
