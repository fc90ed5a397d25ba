"""Compiles audit files, and the audits that model headers use."""

from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping
from dataclasses import field
from typing import Any

from streambuild.compiler.blocks import Block, Reader, require_names
from streambuild.compiler.builtin_audits import BUILT_INS, built_in_query
from streambuild.compiler.file_text import Edit, FileText
from streambuild.compiler.generic_audits import Template, argument
from streambuild.compiler.graph import Audit
from streambuild.compiler.model import ModelDraft
from streambuild.compiler.namespace import Namespace
from streambuild.errors import did_you_mean
from streambuild.frozen import frozen
from streambuild.project import values
from streambuild.project.files import find_files, name_of
from streambuild.project.header import Tagged
from streambuild.project.schema import KeyPath, Rule, listing
from streambuild.project.settings import AuditDefaults
from streambuild.sql.expressions import columns_in, parse_fragment
from streambuild.sql.lexer import flatten
from streambuild.sql.select import is_subquery

AUDIT_KEYS: dict[str, Rule] = {
    "name": values.text,
    "description": values.verbatim,
    "severity": values.one_of("error", "warning"),
    "warmup": values.duration,
    **values.AUDIT_SCHEDULE,
}
# Seconds between the runs of an audit that is scheduled, but has no `every`.
_USUAL_INTERVAL = 3600


def compile_audits(reader: Reader, names: Namespace) -> tuple[Audit, ...]:
    audits = _Audits(reader, names)
    for file in find_files(reader.settings.root, "audits", ".sql", reader.problems):
        audits.read_file(file)
    for draft in names.drafts.values():
        for path, use, column in _uses(draft):
            audits.read_use(draft, path, use, column)
    return tuple(audits.found.values())


def _interval(keys: Mapping[str, Any], defaults: AuditDefaults) -> int | None:
    every: int | None = keys.get("every", defaults.every)
    scheduled = keys.get("scheduled", defaults.scheduled)
    return every if scheduled is None else (every or _USUAL_INTERVAL) if scheduled else None


def _uses(draft: ModelDraft) -> Iterator[tuple[KeyPath, Tagged, str | None]]:
    for index, use in enumerate(draft.keys.get("audits", ())):
        yield ("audits", index), use, None
    for column, about in draft.keys.get("columns", {}).items():
        for index, use in enumerate(about.get("audits", ())):
            yield ("columns", column, "audits", index), use, column


@frozen
class _Audits:
    reader: Reader
    names: Namespace
    # The generic audits by name. The value is None if the template's file has a mistake.
    templates: dict[str, Template | None] = field(default_factory=dict)
    found: dict[str, Audit] = field(default_factory=dict)
    unnamed: Counter[str] = field(default_factory=Counter)

    def read_file(self, file: str) -> None:
        stem = name_of(file, ".sql")
        blocks = list(self.reader.blocks(file, "AUDIT"))
        if not file.startswith("audits/generic/"):
            require_names(blocks)
            for block in blocks:
                keys = block.check(block.header.values, AUDIT_KEYS)
                if "name" in keys or len(blocks) == 1:
                    self._add(keys.get("name", stem), block.sql, keys, block, ())
            return
        for block in blocks[1:]:
            block.error((), "A generic audit's file holds one block.", "Give each a file of its own.")
        if stem in self.templates:
            self.reader.problems.error(f"Two generic audits are named `{stem}`.", file, hint="Rename one.")
        self.templates[stem] = None
        for block in blocks[:1]:
            self.templates[stem] = Template.read(block.sql, block.check(block.header.values, AUDIT_KEYS))

    def read_use(self, draft: ModelDraft, path: KeyPath, use: Tagged, column: str | None) -> None:
        block, template = draft.block, self.templates.get(use.word)
        if template:
            rules: Mapping[str, Rule] = dict.fromkeys(template.parameters, argument)
            needs: tuple[tuple[str, ...], ...] = tuple((name,) for name in template.required)
        elif use.word in self.templates:
            return
        elif use.word in BUILT_INS:
            rules, needs = BUILT_INS[use.word].arguments, BUILT_INS[use.word].needs
        else:
            hint = did_you_mean(use.word, [*self.templates, *BUILT_INS])
            block.error(path, f"Unknown audit `{use.word}`.", hint or f"Write audits/generic/{use.word}.sql.")
            return
        errors = block.whole.errors
        own = block.check(use.options, {**rules, **AUDIT_KEYS, "column": values.text}, path)
        given = {**own, "model": draft.model.name} | ({"column": column} if column else {})
        for group in needs if block.whole.errors == errors else ():
            if all(given.get(name) in (None, ()) for name in group):
                otherwise = ", or use it under `columns`" if "column" in group else ""
                hint = f"Write `{use.word} ({group[0]} ...)`{otherwise}."
                block.error(path, f"The audit `{use.word}` needs {listing(group, 'or')}.", hint)
        self._check_columns(draft, path, own if not template else {"column": own.get("column")})
        if block.whole.errors > errors:
            return
        offset = block.header.offset(*path)
        if template:
            file_text = template.fill(given, f"{block.whole.file}:{block.whole.line(offset)}")
        else:
            to_source = given.get("to") in self.names.project.sources
            sql = built_in_query(use.word, given, draft.model.columns, to_source)
            file_text = block.whole.slice(offset, offset).edited([Edit(0, 0, sql)])
        name = own.get("name") or self._name(draft.model.name, given.get("column"), use.word)
        self._add(name, file_text, ChainMap(own, dict(template.keys if template else {})), block, path, draft)

    def _name(self, *parts: str | None) -> str:
        name = ".".join(filter(None, parts))
        self.unnamed[name] += 1
        return name if self.unnamed[name] == 1 else f"{name}.{self.unnamed[name]}"

    def _check_columns(self, draft: ModelDraft, path: KeyPath, own: Mapping[str, Any]) -> None:
        known = [column.name for column in draft.model.columns]
        named = [("column", own.get("column")), *(("columns", name) for name in own.get("columns", ()))]
        if "expression" in own:
            tokens = parse_fragment(own["expression"])
            if not any(is_subquery(token) or token.key == "AS" for token in flatten(tokens)):
                named += [("expression", name) for name in columns_in(tokens) if "." not in name]
        for key, name in named if draft.all_columns else ():
            if name and name not in known:
                message = f"`{name}` is not an output of `{draft.model.name}`."
                draft.block.error((*path, key), message, did_you_mean(name, known))
        parent, source = (
            self.names.drafts.get(own.get("to", "")),
            self.names.project.sources.get(own.get("to", "")),
        )
        fields = [column.name for column in source.known_columns] if source and not source.is_stream else []
        fields += [column.name for column in parent.model.columns] if parent and parent.all_columns else []
        if fields and "field" in own and own["field"] not in fields:
            message = f"`{own['field']}` is not a column of `{own['to']}`."
            draft.block.error((*path, "field"), message, did_you_mean(own["field"], fields))

    def _add(
        self,
        name: str,
        file_text: FileText,
        keys: Mapping[str, Any],
        block: Block,
        path: KeyPath,
        owner: ModelDraft | None = None,
    ) -> None:
        body = self.reader.body(file_text)
        if body is None or any(reference.name in self.names.disabled for reference in body.query.references):
            return
        references = body.query.references
        if body.flat[0].key not in ("SELECT", "WITH", "FROM", "(") or not any(
            r.function == "ref" for r in references
        ):
            hint = 'Select the rows that are wrong from __ref("model").'
            body.file_text.error("An audit must be a SELECT that reads a model.", body.flat[0].start, hint)
        models = []
        for reference in references:
            found = self.names.resolve(reference, body.file_text)
            if isinstance(found, ModelDraft):
                models.append(found.model)
                if found.model.mode != models[0].mode:
                    message = f"`{models[0].name}` is {models[0].mode} and `{reference.name}` is not."
                    body.file_text.error(message, reference.start, "An audit cannot mix the two modes.")
            elif found and (objection := found.objection_to_audit()):
                body.file_text.error(objection.message, reference.start, objection.hint)
        pipelines = {model.pipeline for model in ([owner.model] if owner else models)}
        project = self.names.project
        defaults = (
            project.pipelines[min(pipelines)].audit_defaults
            if len(pipelines) == 1
            else project.audit_defaults
        )
        if twin := self.found.get(name):
            message = f"An audit named `{name}` is already at {twin.file}:{twin.line}."
            block.error((*path, "name"), message, "Give one of them another `name`.")
        self.found[name] = Audit(
            name=name,
            query=body.query,
            severity=keys.get("severity", defaults.severity),
            warmup=keys.get("warmup", defaults.warmup),
            every=_interval(keys, defaults),
            file=block.whole.file,
            line=block.whole.line(block.header.offset(*path)),
            description=keys.get("description", ""),
        )
