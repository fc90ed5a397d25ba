"""Applies the project file, the local file and the command line, in order, for one target."""

import os
import re
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from streambuild.errors import ProjectError, did_you_mean
from streambuild.frozen import frozen
from streambuild.project import keys, values
from streambuild.project.connection import read_connections
from streambuild.project.document import Document, leaves
from streambuild.project.interpolation import DocumentChecker, read_now
from streambuild.project.problems import Problems
from streambuild.project.schema import Invalid, KeyPath, Rule, describe, listing
from streambuild.project.secrecy import is_secret
from streambuild.project.settings import Connection, Overrides, ReadinessLimits, Settings
from streambuild.project.toml_file import read_toml
from streambuild.project.variables import Missing, Runaway, Variables

_TTL_TWINS = (("managed_source_ttl", ("sources", "kafka")), ("model_ttl", ("models",)))


@frozen
class Configuration:
    settings: Settings
    variables: Variables
    project: Document
    # The valid part of the project file.
    checked: Mapping[str, Any]

    def table(self, *path: str) -> dict[str, Any]:
        return table_at(self.checked, *path)


class _LocalChecker(DocumentChecker):
    def unknown_key(self, path: KeyPath, known: Mapping[str, Rule]) -> None:
        shared: Any = keys.PROJECT
        for part in path:
            shared = shared.get(part) if isinstance(shared, dict) else getattr(shared, "value", None)
        if shared is None:
            return super().unknown_key(path, known)
        hint = f"Set it in {keys.PROJECT_FILE}, so that it holds for everyone."
        return self.fail(path, f"{describe(path)} cannot be set in the local file.", hint)


def table_at(checked: Mapping[str, Any], *path: str) -> dict[str, Any]:
    for key in path:
        checked = checked.get(key, {})
    return dict(checked)


def load_configuration(
    overrides: Overrides, sources: Iterable[Document], problems: Problems
) -> Configuration:
    """Loads the settings for one target. The source files are needed only to see which variables they use."""
    project = read_toml(keys.PROJECT_FILE, problems)
    has_local = os.path.lexists(problems.root / keys.LOCAL_FILE)
    local = (has_local and read_toml(keys.LOCAL_FILE, problems)) or Document(keys.LOCAL_FILE, {}, problems)
    if project is None:
        raise ProjectError(problems.diagnostics)
    target = _choose_target(project, local, overrides)
    variables, origins = _layer_variables(project, local, target, overrides)
    public = _public_variables(variables, origins, (project, local, *sources), problems) if target else {}

    def unused(path: KeyPath) -> bool:
        return target is None or (path[0] == "targets" and path[1:2] != (target,))

    checked = DocumentChecker(project, variables, unused).check(project.data, keys.PROJECT)
    mine = _LocalChecker(local, variables, unused).check(local.data, keys.LOCAL)
    _check_project(project)
    if target is None:
        raise ProjectError(problems.diagnostics)
    settings = _settings(problems, target, checked, mine, overrides, public)
    return Configuration(settings, variables, project, checked)


def _check_project(project: Document) -> None:
    for key, example in (("name", "shop"), ("default_target", "dev")):
        if key not in project.data:
            hint = f'Add a line such as {key} = "{example}" above the first [table].'
            project.error((), f"The project file needs `{key}`.", hint)
    for ttl, owner in _TTL_TWINS:
        retention = ("defaults", *owner, "retention")
        if project.written("defaults", ttl) is not None and project.written(*retention) is not None:
            message = f"`defaults.{ttl}` and {describe(retention)} exclude each other."
            project.error(("defaults", ttl), message, "Keep one: retention compiles to a TTL.")


def _choose_target(project: Document, local: Document, overrides: Overrides) -> str | None:
    document, key = (local, "target") if "target" in local.data else (project, "default_target")
    target = overrides.target
    if target is None:
        if key not in document.data:
            return None
        variables, _ = _layer_variables(project, local, None, overrides)
        target = DocumentChecker(document, variables).check(document.data[key], values.text, (key,))
    tables = (project.written("targets"), local.written("targets"))
    known = [name for table in tables if isinstance(table, dict) for name in table]
    # A project with a single target need not declare it.
    known = list(dict.fromkeys(known)) or [str(project.data.get("default_target", target))]
    if target is None or target in known:
        return target
    message = f"There is no target `{target}`."
    hint = did_you_mean(target, known) or f"Choose {listing(known, 'or')}, or add [targets.{target}]."
    if overrides.target is None:
        document.error((key,), message, hint)
    else:
        project.problems.error(message, hint=hint)
    return None


def _layer_variables(
    project: Document, local: Document, target: str | None, overrides: Overrides
) -> tuple[Variables, dict[str, tuple[Document, KeyPath]]]:
    """The variables, and where each one that comes from a file is set."""
    written: dict[str, Any] = {}
    origins: dict[str, tuple[Document, KeyPath]] = {}
    of_target = ("targets", target or "", "vars")
    for document, path in (
        (project, ("vars",)),
        (project, of_target),
        (local, of_target),
        (local, ("vars",)),
    ):
        if isinstance(table := document.written(*path), dict):
            written |= table
            origins |= {name: (document, (*path, name)) for name in table if name not in overrides.vars}
    return Variables(written | dict(overrides.vars)), origins


def _public_variables(
    variables: Variables,
    origins: Mapping[str, tuple[Document, KeyPath]],
    documents: Iterable[Document],
    problems: Problems,
) -> dict[str, Any]:
    """The value of each variable that no secret uses, and that uses no secret."""
    uses = [(path, leaf) for each in documents for path, leaf in leaves(each.data) if "vars" not in path]
    used = variables.used_by(leaf for _, leaf in uses)
    secret = variables.used_by(leaf for path, leaf in uses if path and _holds_secret(path))
    for document, path in (origins[name] for name in secret if name in origins):
        document.conceal(path)
    public, private = {}, variables.users_of(secret)
    for name, written in variables.written.items():
        if name in private:
            continue
        try:
            public[name] = variables.expand(written, name)
        except Invalid as invalid:
            # The error is reported later, if a value that uses this variable is needed.
            if isinstance(invalid, Missing) and name in used:
                continue
            message = f"The variable `{name}` {invalid.message}."
            if name in origins:
                origins[name][0].error(origins[name][1], message, invalid.hint)
            else:
                problems.error(message, hint=invalid.hint)
            if isinstance(invalid, Runaway):
                problems.raise_errors()
    return public


def _holds_secret(path: KeyPath) -> bool:
    return is_secret(str(path[-1])) or ("notifications" in path and path[-1] == "url")


def _settings(
    problems: Problems,
    target: str,
    project: Mapping[str, Any],
    local: Mapping[str, Any],
    overrides: Overrides,
    variables: Mapping[str, Any],
) -> Settings:
    shared, mine = table_at(project, "targets", target), table_at(local, "targets", target)
    name = project.get("name", problems.root.name)
    sandbox = overrides.sandbox or (shared | mine).get("sandbox", False)
    database = overrides.database or read_now((shared | mine).get("database"), may_be_missing=sandbox)
    if sandbox and not database:
        database = re.sub(r"[^A-Za-z0-9_]|^(?=[0-9])", "_", name)
    connection: dict[str, Any] = {}
    for layer in (project, shared, mine, local):
        connection |= layer.get("connection", {})
    shards = [connection | shard for shard in shared.get("shards") or [{}]]
    # The sandbox supplies its own address; port 0 makes sure that this one reaches nothing.
    placeholder = (Connection("127.0.0.1", 0, settings=connection.get("settings", {})),)
    connections = partial(read_connections, problems.root, target, shards, overrides)
    defaults = table_at(project, "defaults") | table_at(local, "defaults")
    naming, dependencies = table_at(project, "naming"), table_at(project, "dependencies")
    return Settings(
        root=problems.root,
        name=name,
        target=target,
        database=database,
        variables=variables,
        # A lambda, since the repr of a partial would show the password.
        connections=lambda: placeholder if sandbox else connections(),
        sandbox=sandbox,
        production=shared.get("production", False),
        cluster=None if sandbox else shared.get("cluster"),
        delivery=(table_at(project, "delivery") | table_at(shared, "delivery")).get(
            "require", "exactly_once"
        ),
        **table_at(project, "build") | table_at(shared, "build"),
        **table_at(project, "hooks") | table_at(shared, "hooks"),
        receivers=shared.get("notifications", project.get("notifications", ())),
        max_table_size_to_drop=table_at(shared, "destruction").get("max_table_size_to_drop"),
        readiness=ReadinessLimits(**defaults.get("deployment_readiness", {})),
        pipeline_mode=defaults.get("pipeline_mode", "direct"),
        pipeline_prefix=naming.get("pipeline_prefix", "pl__"),
        pipeline_naming_macro=naming.get("pipeline_naming_macro"),
        reference_scope=dependencies.get("model_reference_scope", "project"),
        allowed_cross_pipeline_references=frozenset(
            (pair["upstream_pipeline"], pair["downstream_pipeline"])
            for pair in dependencies.get("allowed_cross_pipeline_references", ())
        ),
    )
