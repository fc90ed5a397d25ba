"""Checks each sink against its model, and works out the shape in which that model's rows leave."""

from collections.abc import Mapping, Sequence

from streambuild.catalog import Column, Storage
from streambuild.catalog.sinks import Shape
from streambuild.compiler.graph import Model
from streambuild.compiler.namespace import Namespace
from streambuild.errors import did_you_mean
from streambuild.project.sinks import KafkaSink, Sink
from streambuild.project.sources import KafkaSource
from streambuild.sql.column_types import base_type
from streambuild.sql.engines import keeps_rows_inside
from streambuild.sql.merging import engine_arguments

_APPENDING = "To send finished rows, select them in a scheduled model with `append true`."


class Unsendable(Exception):
    """`message` continues a sentence that starts with the sink. `key` is the sink's key to blame."""

    def __init__(self, message: str, hint: str | None, key: str = "model") -> None:
        self.message, self.hint, self.key = message, hint, key


def compile_sinks(names: Namespace, models: Mapping[str, Model]) -> dict[str, Sink]:
    """The sinks that are enabled."""
    sinks = {name: sink for name, sink in names.project.sinks.items() if sink.enabled}
    for name, sink in sinks.items():
        try:
            _check_names(sink, names)
            # A model that is missing here is broken, and has been reported.
            if model := models.get(sink.model):
                _check_model(sink, model, names)
        except Unsendable as fault:
            line = sink.lines.get(fault.key, sink.line)
            names.problems.error(f"The sink `{name}` {fault.message}.", sink.file, line, hint=fault.hint)
    return sinks


def shape_of(
    kind: str, chosen: Sequence[str], key: Sequence[str], outputs: Sequence[Column], storage: Storage | None
) -> Shape:
    """For a sink with these `columns` and this `key`, on one version of its model. Raises Unsendable."""
    if storage is None:
        raise Unsendable(
            "reads a view or a dictionary, which has no new rows", f"Name a table model. {_APPENDING}"
        )
    if not keeps_rows_inside(storage.engine):
        raise Unsendable(f"reads a {storage.family} table, whose rows are elsewhere", "Use a MergeTree.")
    by_name = {column.name: column for column in outputs}
    version = _version_column(storage) if kind == "postgres" else ""
    sent = chosen or [name for name in by_name if not name.startswith("_replay_") or name in (*key, version)]
    for place, wanted, known in (("columns", sent, by_name), ("key", key, sent)):
        for name in (name for name in wanted if name not in known):
            lack = "is not among its `columns`" if name in by_name else "its model does not have"
            raise Unsendable(f"names the column `{name}`, which {lack}", did_you_mean(name, known), place)
    if version and version not in sent:
        raise Unsendable(
            f"needs `{version}` to tell the newer of two rows", "Add it to `columns`.", "columns"
        )
    if not sent:
        raise Unsendable("has no column to send", "List some in `columns`.")
    shape = Shape(kind, tuple(by_name[name] for name in sent), tuple(key) * (kind == "kafka"), version)
    for column in shape.columns:
        if base_type(column.type) == "AggregateFunction":
            hint = f"Leave it out with `columns`. {_APPENDING}"
            raise Unsendable(f"cannot send `{column.name}`, an unfinished aggregate", hint)
        if column.name in (added.name for added in shape.delivered[len(sent) :]):
            raise Unsendable(f"adds a column `{column.name}` itself", "Give the model's another name.")
    return shape


def shape_for(sink: Sink, outputs: Sequence[Column], storage: Storage | None) -> Shape:
    return shape_of(sink.kind, sink.columns, sink.key, outputs, storage)


def _version_column(storage: Storage) -> str:
    if storage.collapses and storage.family != "ReplacingMergeTree":
        raise Unsendable(
            f"would upsert the rows of a {storage.family}, each of which is only a part of its key's total",
            _APPENDING,
        )
    return next(iter(engine_arguments(storage)), "") if storage.collapses else ""


def _check_names(sink: Sink, names: Namespace) -> None:
    project = names.project
    if sink.name in (*names.files, *project.sources, *project.pipelines):
        raise Unsendable("has the name of a model, source or pipeline", "Rename one of the two.", "name")
    if sink.model in names.disabled:
        raise Unsendable(
            f"reads `{sink.model}`, which is disabled", "Enable it, or give the sink `enabled: false`."
        )
    if names.is_source(sink.model):
        raise Unsendable(f"names the source `{sink.model}`, not a model", "Name a model that reads it.")
    if sink.model not in names.files:
        hint = did_you_mean(sink.model, names.files) or "A model is named after its file, without `.sql`."
        raise Unsendable(f"names the unknown model `{sink.model}`", hint)


def _check_model(sink: Sink, model: Model, names: Namespace) -> None:
    shape_for(sink, model.columns, model.storage)
    if model.schedule and not model.schedule.appends:
        hint = "Set `append true`. Each refresh then sends the rows that it adds."
        raise Unsendable(f"reads `{model.name}`, which each refresh replaces, so no row is new", hint)
    if model.schedule and model.mode == "virtual":
        raise Unsendable(
            f"reads `{model.name}`, whose deployments each refresh by themselves, so a promotion could skip "
            "or repeat a refresh",
            "Move the model to a direct pipeline.",
        )
    source = names.project.sources.get(model.source or "")
    if not (isinstance(sink, KafkaSink) and isinstance(source, KafkaSource)):
        return
    if sink.topic in source.topics and (
        names.project.settings.sandbox or sink.broker_list == source.broker_list
    ):
        message = f"writes to the topic that feeds `{model.name}`, so each row would circle for ever"
        raise Unsendable(message, "Give the sink a topic of its own.", "topic")
