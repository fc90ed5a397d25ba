"""Plans the table that links to a PostgreSQL source."""

from streambuild.catalog.details import PostgresDetails
from streambuild.compiler.graph import Model
from streambuild.planner.draft import Draft
from streambuild.planner.layout import Layout
from streambuild.planner.operations.base import Statement
from streambuild.planner.plan import Check
from streambuild.planner.rebuild.closure import Closure
from streambuild.planner.request import Outside
from streambuild.planner.sources.kind import ShardBuild, SourcePlanner
from streambuild.planner.sources.lookups import replace_table
from streambuild.planner.steps import StepDraft
from streambuild.project.sources import PostgresSource
from streambuild.sql import names
from streambuild.sql.references import parse_query
from streambuild.sql.secrets import Reveal, hidden


class PostgresPlanner(SourcePlanner[PostgresSource]):
    def why_readers_change(self, layout: Layout, outside: Outside) -> str | None:
        link = layout.catalog.relations.get(self.source.relation)
        linked = link.details(PostgresDetails) if link else PostgresDetails()
        # A new password only replaces the link.
        has_moved = linked.address != _details(self.source, outside).address
        return f"the source {self.source.name} changed" if has_moved else None

    def plan_build(self, build: ShardBuild) -> None:
        _plan_link(build.direct_closure, build.direct, self.source, build.outside)


def _details(source: PostgresSource, outside: Outside) -> PostgresDetails:
    address = f"{source.user}@{source.host}:{source.port}/{source.database}/{source.table}"
    return PostgresDetails(address=address, secrets=outside.secret_digests.get(source.name, ""))


def _plan_link(closure: Closure, step: StepDraft, source: PostgresSource, outside: Outside) -> None:
    """Linked afresh whenever a reader is rebuilt, since the link fixes the columns that it sees."""
    draft, name = closure.draft, source.name
    work, details = draft.work("postgres", name), _details(source, outside)
    live = draft.catalog.relations.get(names.raw(name))
    linked = live.details(PostgresDetails) if live else PostgresDetails()
    rotated = linked != details and linked.address == details.address
    if not (rotated or any(name in model.inputs for model in closure.models.values())):
        return
    for model in closure.tables:
        if model.driving == name:
            _check_refreshed(draft, model, source)

    def create(reveal: Reveal) -> str:
        mark = draft.mark("postgres", name, details)
        return draft.ddl.create_linked_table(work, f"ENGINE = PostgreSQL({source.arguments(reveal)})", mark)

    def stand_in(reveal: Reveal) -> str:
        return f"(SELECT * FROM postgresql({source.arguments(reveal)}))"

    def describe(reveal: Reveal) -> str:
        return f"DESCRIBE {stand_in(reveal)}"

    step.prepare.append(Statement.secret(create, source.file))
    subject = f"ClickHouse cannot read the source `{name}`"
    draft.checks.append(Check(describe(hidden), subject, source.file, source.line, with_secrets=describe))
    reason = "its password changed" if rotated else f"a link to {details.address}"
    replace_table(closure, source, work, stand_in, reason, details.address)


def _check_refreshed(draft: Draft, model: Model, source: PostgresSource) -> None:
    assert model.storage
    if not source.append:
        return
    if model.storage.family in ("SummingMergeTree", "AggregatingMergeTree"):
        draft.warnings.append(
            f"Each refresh adds the rows of {source.name} to the totals of {model.name} again. "
            "Unless its key holds the time of the refresh, set `append: false`."
        )
    # The compiler has checked the models that are enabled; disabled ones stream on unseen by it.
    for reader in draft.layout.readers_of([model.relation]):
        if reader.marked.name not in draft.graph.disabled or reader.name not in draft.layout.feeds:
            continue
        joins = (read for read in parse_query(reader.definition.query).references if read.name == model.name)
        if not (model.storage.family == "ReplacingMergeTree" and all(join.final for join in joins)):
            draft.refuse(
                f"The disabled model `{reader.marked.name}` still joins `{model.name}`, and would count "
                "rows twice once each refresh appends to it.",
                f"Set `append: false` on `{source.name}`, or enable the model and change its join.",
                source.file,
                source.line,
            )
