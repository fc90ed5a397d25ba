"""A table model's engine, keys and TTL, checked against its outputs."""

import re
from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

from streambuild.catalog import Storage, engine_family
from streambuild.compiler.blocks import Block
from streambuild.compiler.model_header import by_column
from streambuild.errors import did_you_mean
from streambuild.frozen import frozen
from streambuild.project.pipelines import Pipeline
from streambuild.project.schema import KeyPath
from streambuild.project.settings import ModelRetention
from streambuild.sql.column_types import is_nullable
from streambuild.sql.expressions import columns_in, parse_fragment
from streambuild.sql.lexer import SqlSyntaxError
from streambuild.sql.quoting import identifier, unquote
from streambuild.sql.times import is_time

_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_FOR_MERGE_TREES = {"primary_key", "sample_by", "indexes", "projections"}
_NEVER = "toDateTime(4294967295)"


@frozen
class StorageReader:
    block: Block
    keys: Mapping[str, Any]
    # The type of each output. None if some outputs could not be read, so that no column is called missing.
    types: Mapping[str, str] | None

    def read(self, pipeline: Pipeline) -> Storage:
        if "into" in self.keys:
            # Its rows only pass through, on their way to the other model's table.
            return Storage("Null")
        engine = self.keys.get("engine", "MergeTree()")
        sorts = engine_family(engine).endswith("MergeTree")
        if sorts and not engine.endswith("()"):
            self._check(engine.removeprefix(engine.partition("(")[0]) or "()", ("engine",))
        if "order_by" in self.block.header.values:
            order_by = self._keys("order_by")
        else:
            order_by = self._default_order() if sorts and "refresh" not in self.block.header.values else ()
        partition_by = self.keys.get("partition_by")
        partition_by = partition_by and self._key(partition_by, ("partition_by",))
        sample_by = self.keys.get("sample_by")
        storage = Storage(
            engine,
            order_by,
            partition_by,
            self._ttl(pipeline),
            self.keys.get("settings", {}),
            primary_key=self._keys("primary_key"),
            sample_by=sample_by and self._key(sample_by, ("sample_by",)),
            indexes=self.keys.get("indexes", {}),
            projections=self.keys.get("projections", {}),
            codecs=by_column(self.keys, "codec"),
            column_ttls=by_column(self.keys, "ttl"),
            defaults=by_column(self.keys, "default"),
            materialized=by_column(self.keys, "materialized"),
            aliases=by_column(self.keys, "alias"),
        )
        if storage.column_ttls or not _FOR_MERGE_TREES.isdisjoint(self.keys):
            self._check_design(storage)
        return storage

    def _keys(self, key: str) -> tuple[str, ...]:
        return tuple(self._key(text, (key, index)) for index, text in enumerate(self.keys.get(key, ())))

    def _check_design(self, storage: Storage) -> None:
        for key in self.keys.keys() & _FOR_MERGE_TREES if not storage.family.endswith("MergeTree") else ():
            self.block.error((key,), f"`{key}` needs an engine of the MergeTree family.", "Remove it.")
        for name, text in storage.indexes.items():
            end = next(token.start for token in parse_fragment(text) if token.key == "TYPE")
            self._check(text[:end], ("indexes", name))
        for column, text in storage.column_ttls.items():
            self._check(text, ("columns", column, "ttl"))
        pairs = zip_longest(storage.primary_key, storage.order_by[: len(storage.primary_key)], fillvalue="")
        if any(first.replace(" ", "") != second.replace(" ", "") for first, second in pairs):
            hint = "List the first keys of `order_by`, in the same order."
            self.block.error(("primary_key",), "`primary_key` must be the start of `order_by`.", hint)

    def _default_order(self) -> tuple[str, ...]:
        if self.types and "_replay_timestamp" not in self.types:
            key = next((f'"{name}"' for name, type in self.types.items() if not is_nullable(type)), "")
            hint = f"Write order_by [{key}] or other outputs in the header: `MODEL (order_by [{key}]);`."
            self.block.error(
                (), "The default `order_by` is `_replay_timestamp`, which is not an output.", hint
            )
            return ()
        return (self._key("_replay_timestamp", ("order_by",)),)

    def _key(self, text: str, path: KeyPath) -> str:
        if not self.types or text not in self.types:
            self._check(text, path)
        elif not _PLAIN_NAME.fullmatch(text):
            text = identifier(text)
        allowed = str(self.keys.get("settings", {}).get("allow_nullable_key")).lower() in ("1", "true")
        if self.types and not allowed and is_nullable(self.types.get(unquote(text), "")):
            hint = "Cast it to a type without Nullable, or add `settings (allow_nullable_key 1)`."
            self.block.error(path, f"`{path[0]}` uses `{unquote(text)}`, which is Nullable.", hint)
        return text

    def _check(self, text: str, path: KeyPath, inherited: bool = False) -> None:
        try:
            tokens = parse_fragment(text, commas=path[0] == "ttl")
        except SqlSyntaxError as error:
            self.block.error(path, f"`{path[0]}` must be one SQL expression.", error.message)
            return
        for name in columns_in(tokens):
            if self.types and name not in self.types and name.partition(".")[0] not in self.types:
                self._missing(name, path, inherited)

    def _missing(self, name: str, path: KeyPath, inherited: bool) -> None:
        hint = did_you_mean(name, self.types or ()) or "Select it, or use one of the model's outputs."
        subject = f"`{path[-1] if path[0] == 'columns' else path[0]}`"
        if inherited:
            subject, hint = f"The inherited {subject}", f"{hint} `retention false` turns the policy off."
        self.block.error(path, f"{subject} uses `{name}`, which is not an output.", hint)

    def _ttl(self, pipeline: Pipeline) -> str | None:
        written = self.block.header.values
        if "ttl" in self.keys and self.keys.get("retention"):
            self.block.error(("retention",), "`retention` and `ttl` exclude each other.", "Keep one of them.")
        inherited = written.get("ttl") is None and written.get("retention") is None
        ttl: str | None = pipeline.model_ttl if inherited else self.keys.get("ttl")
        if ttl:
            self._check(ttl, ("ttl",), inherited)
            return ttl
        retention = pipeline.model_retention if inherited else self.keys.get("retention")
        return self._retention(retention, inherited) if retention else None

    def _retention(self, retention: ModelRetention, inherited: bool) -> str | None:
        columns = {"timestamp_column": retention.timestamp_column, "cap_at_column": retention.cap_at_column}
        expiries = []
        for key, name in columns.items():
            if name is None or not self.types:
                continue
            if name not in self.types:
                if retention.when_missing == "skip":
                    return None
                self._missing(name, ("retention", key), inherited)
                continue
            # SimpleAggregateFunction(max, T) is stored as T.
            stored = re.sub(r"^SimpleAggregateFunction\(\w+, (.*)\)$", r"\1", self.types[name])
            if not is_time(stored):
                message = f"`retention` counts from `{name}`, which is {self.types[name]}."
                self.block.error(("retention", key), message, "Use a Date, DateTime or DateTime64 output.")
            expiry = f"toDateTime({identifier(name)}) + INTERVAL {retention.seconds} SECOND"
            # A TTL cannot be NULL, and a row with no time is kept.
            expiries.append(f"ifNull({expiry}, {_NEVER})" if is_nullable(stored) else expiry)
        return f"least({', '.join(expiries)})" if len(expiries) > 1 else "".join(expiries)
