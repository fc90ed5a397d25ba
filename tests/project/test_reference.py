"""docs/reference/configuration.md names every key that the loaders accept."""

import re
from pathlib import Path

import pytest

from streambuild.project import keys
from streambuild.project.schema import Each, ListOf, Record

REFERENCE = (Path(__file__).parents[2] / "docs/reference/configuration.md").read_text("utf-8")
SECTIONS = dict(re.findall(r"(?ms)^#{2,3} (.+?)\n(.*?)(?=^#{2,3} |\Z)", REFERENCE))
# Tables that several files share have a section of their own.
SHARED = {
    "connection": "Connection",
    "shards": "Connection",
    "retention": "Retention",
    "freshness": "Freshness",
}


def documented_keys(rule, section, prefix=""):
    if isinstance(rule, Each):
        yield from documented_keys(rule.value, section, f"{prefix}T.")
    elif isinstance(rule, ListOf):
        yield from documented_keys(rule.item, section)
    elif isinstance(rule, Record | dict):
        for key, inner in (rule.keys if isinstance(rule, Record) else rule).items():
            yield section, prefix + key
            place = (SHARED[key],) if key in SHARED else (section, f"{prefix}{key}.")
            yield from documented_keys(inner, *place)


@pytest.mark.parametrize(
    ("rule", "section"),
    [
        (keys.PROJECT, "streambuild_project.toml"),
        (keys.LOCAL, "streambuild_local.toml"),
        (keys.PIPELINE, "pipeline.toml"),
        *((rule, f"kind: {kind}") for kind, rule in keys.SOURCES.items()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_key_is_documented(rule, section):
    missing = [
        (place, key)
        for place, key in documented_keys(rule, section)
        if not re.search(rf"`{re.escape(key)}[`.]", SECTIONS[place] + SECTIONS["Sources"] * ("kind" in place))
    ]
    assert missing == []
