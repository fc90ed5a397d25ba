"""Turns the directories under `pipelines/` into pipelines."""

import os
import re
from collections.abc import Mapping
from typing import Any

from streambuild.errors import did_you_mean
from streambuild.project import keys
from streambuild.project.document import Document
from streambuild.project.files import entries, name_of, walk, with_suffix
from streambuild.project.interpolation import DocumentChecker
from streambuild.project.layers import Configuration, table_at
from streambuild.project.pipelines import Pipeline, Protection
from streambuild.project.problems import Problems
from streambuild.project.settings import AuditDefaults, ReplayPolicy, Settings
from streambuild.project.toml_file import read_toml
from streambuild.project.values import parse_replay_window

_CONFIGURATION_LIKE = re.compile(r"(?i)\.toml(\.txt)?\s*$|/pipelines?\.(ya?ml|tml|tmol|tom|toml\.\w+)$")


def load_pipelines(
    configuration: Configuration, problems: Problems
) -> tuple[dict[str, Pipeline], list[Document]]:
    """The pipelines that hold models, and every `pipeline.toml`."""
    pipelines, documents, names = {}, [], set[str]()
    for entry in entries(problems.root, "pipelines", problems):
        directory = f"pipelines/{entry.name}"
        if not os.path.isdir(entry.path):
            _check_loose_file(directory, problems)
            continue
        name = name_of(directory)
        if name in names:
            hint = "Their names differ only in how accents are stored. Merge the two."
            problems.error(f"Two directories are named `{name}`.", directory, hint=hint)
        names.add(name)
        _check_name(name, directory, configuration.settings, problems)
        files = walk(problems.root, directory, problems)
        document = _read_pipeline_file(directory, files, problems)
        documents.append(document)
        pipeline = _pipeline(name, directory, with_suffix(files, ".sql", problems), document, configuration)
        if pipeline.model_files:
            pipelines[name] = pipeline
        else:
            hint = "Add a .sql file to it, or remove the directory."
            problems.error(f"The pipeline `{name}` is empty.", directory, hint=hint)
    _check_allowed_references(configuration, names)
    return pipelines, documents


def _check_loose_file(file: str, problems: Problems) -> None:
    hint = "Move it into a pipeline's directory, such as pipelines/pl__orders/."
    if _CONFIGURATION_LIKE.search(file):
        problems.error("This file belongs to no pipeline, so its settings would not apply.", file, hint=hint)
    elif file.lower().endswith(".sql"):
        problems.warn("This file is ignored, because it belongs to no pipeline.", file, hint=hint)


def _check_name(name: str, directory: str, settings: Settings, problems: Problems) -> None:
    prefix = settings.pipeline_prefix
    # A naming macro decides the whole name, so the prefix rule does not apply when there is one.
    if not settings.pipeline_naming_macro and not name.startswith(prefix):
        hint = f"Rename the directory to `{prefix}{name}`, or set `pipeline_prefix` under [naming]."
        problems.error(f"The pipeline `{name}` must start with `{prefix}`.", directory, hint=hint)


def _read_pipeline_file(directory: str, files: list[str], problems: Problems) -> Document:
    expected = f"{directory}/pipeline.toml"
    for file in files:
        if file != expected and _CONFIGURATION_LIKE.search(file):
            message = "This file would not be read, so any protection in it would be lost."
            problems.error(message, file, hint=f"A pipeline's only configuration file is {expected}.")
    return (expected in files and read_toml(expected, problems)) or Document(expected, {}, problems)


def _pipeline(
    name: str, directory: str, models: list[str], document: Document, configuration: Configuration
) -> Pipeline:
    own = DocumentChecker(document).check(document.data, keys.PIPELINE)
    mode = own.get("mode", configuration.settings.pipeline_mode)
    if "mode" in own or "mode" not in document.data:
        _check_mode(mode, document)
    defaults = configuration.table("defaults")
    naming = configuration.table("naming") | table_at(own, "naming")
    own_models = table_at(own, "defaults", "models")
    return Pipeline(
        name=name,
        directory=directory,
        model_files=tuple(models),
        mode=mode,
        protection=_protection(name, own["protection"]) if "protection" in own else None,
        history={**defaults, **own}.get("history", "replay"),
        replay_policy=_replay_policy(defaults, own) if mode == "virtual" else ReplayPolicy(),
        table_prefix=naming.get("table_prefix", "tbl__"),
        view_prefix=naming.get("view_prefix", "view__"),
        audit_defaults=AuditDefaults(**table_at(defaults, "audits") | table_at(own, "audit_defaults")),
        replay_settings=table_at(own, "execution", "replay", "settings"),
        model_ttl=None if "retention" in own_models else defaults.get("model_ttl"),
        model_retention=(table_at(defaults, "models") | own_models).get("retention") or None,
        schema_policy=own.get("schema_policy", "allow_all"),
        tags=own.get("tags", ()),
        enabled=own.get("enabled", True),
    )


def _check_mode(mode: str, document: Document) -> None:
    if mode == "virtual" and "protection" in document.data:
        hint = 'Set mode = "direct" in this file, or remove [protection].'
        document.error(
            ("protection",), "Protection is only for direct pipelines, and this one is virtual.", hint
        )
    for key in ("replay_on_change", "bounded_replay_fallback"):
        if mode == "direct" and key in document.data:
            hint = 'A direct build always replays in full. Remove it, or set mode = "virtual".'
            document.error((key,), f"`{key}` is only for virtual pipelines, and this one is direct.", hint)


def _protection(name: str, written: Mapping[str, str]) -> Protection:
    token = (
        name
        if re.fullmatch(keys.CONFIRMATION, name)
        else "CONFIRM_" + re.sub(r"[^\w.:-]", "_", name, flags=re.A)
    )
    warning = f"The pipeline {name} is protected: replacing it has operational impact."
    return Protection(written.get("warning", warning), written.get("confirmation", token))


def _replay_policy(defaults: Mapping[str, Any], own: Mapping[str, Any]) -> ReplayPolicy:
    windows = table_at(defaults, "replay_on_change") | table_at(own, "replay_on_change")
    return ReplayPolicy(
        breaking=parse_replay_window(windows.get("breaking", "full")),
        non_breaking=parse_replay_window(windows.get("non_breaking", "full")),
        fallback={**defaults, **own}.get("bounded_replay_fallback", "full"),
    )


def _check_allowed_references(configuration: Configuration, names: set[str]) -> None:
    path = ("dependencies", "allowed_cross_pipeline_references")
    for index, pair in enumerate(configuration.table(path[0]).get(path[1], ())):
        for key, name in pair.items():
            if name not in names:
                hint = (
                    did_you_mean(name, sorted(names))
                    or "Name a directory under pipelines/, or remove the entry."
                )
                configuration.project.error((*path, index, key), f"There is no pipeline `{name}`.", hint)
