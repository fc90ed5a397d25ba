"""Reports models that name a relation of the project directly, which hides the dependency from a build."""

from collections.abc import Mapping

from streambuild.compiler.graph import Model, reachable
from streambuild.compiler.model import ModelDraft
from streambuild.project.sources import Source
from streambuild.sql import names
from streambuild.sql.table_names import TableName


def check_direct_names(
    drafts: Mapping[str, ModelDraft], sources: Mapping[str, Source], database: str | None
) -> None:
    if not any(draft.tables_named for draft in drafts.values()):
        return
    owners = _owners([draft.model for draft in drafts.values()], sources)
    named = {
        name: [
            (table, owners[table.name])
            for table in draft.tables_named
            if table.name in owners and table.database in (None, database)
        ]
        for name, draft in drafts.items()
    }
    inputs = {
        name: [*draft.model.inputs, *(owner for table, owner in named[name] if _is_table(table))]
        for name, draft in drafts.items()
    }
    for name, draft in drafts.items():
        for table, owner in named[name]:
            if _is_table(table) and name in reachable([owner], inputs):
                _refuse_cycle(draft, table, owner)
            else:
                _warn(draft, table, owner, "source" if owner in sources else "ref")


def _owners(models: list[Model], sources: Mapping[str, Source]) -> dict[str, str]:
    """Maps each relation that the project creates or adopts to its model or source."""
    owners: dict[str, str] = {}
    for name, source in sources.items():
        relations = (source.relation, source.stream, names.kafka(name), names.feed(name))
        owners |= dict.fromkeys(relations, name)
    for model in models:
        relations_of_model = (model.relation, names.feed(model.name), names.distributed(model.name))
        owners |= dict.fromkeys(relations_of_model, model.name)
    return owners


def _is_table(table: TableName) -> bool:
    """Whether the name is surely a table.

    After IN it may be a column, unless it has a prefix like `tbl__`.
    """
    return table.is_certain or table.database is not None or "__" in table.name


def _refuse_cycle(draft: ModelDraft, table: TableName, owner: str) -> None:
    name = draft.model.name
    what = "its own relation" if owner == name else f"the relation of `{owner}`, which depends on it"
    message = (
        f"`{name}` reads itself in a cycle: `{table.spelling}` is {what}. "
        "A rebuild would compute its rows from the very rows that it replaces."
    )
    hint = 'Remove this read. To keep one row for each key, use engine "ReplacingMergeTree()".'
    draft.body.file_text.error(message, table.start, hint)


def _warn(draft: ModelDraft, table: TableName, owner: str, function: str) -> None:
    message = (
        f"`{table.spelling}` belongs to `{owner}`, but is named without __{function}. A build does not know "
        f"that `{draft.model.name}` depends on it, and may read it while it is missing or outdated."
    )
    ref_type = ', ref_type="reference"' if draft.model.driving else ""
    draft.body.file_text.warn(message, table.start, f'Write __{function}("{owner}"{ref_type}).')
