"""What is in the warehouse: relations, their shapes, and the marks that say what each one is."""

from streambuild.catalog.definition import Definition
from streambuild.catalog.marks import FORMAT_VERSION, Mark, Role, require_readable
from streambuild.catalog.relations import WORK_PREFIX, Arrivals, Catalog, Dependent, Relation
from streambuild.catalog.shapes import (
    Column,
    Dictionary,
    ModelKind,
    Schedule,
    Storage,
    are_typed,
    collapses,
    engine_family,
)

__all__ = [
    "FORMAT_VERSION", "WORK_PREFIX", "Arrivals", "Catalog", "Column", "Definition", "Dependent", "Dictionary",
    "Mark", "ModelKind", "Relation", "Role", "Schedule", "Storage", "are_typed", "collapses", "engine_family",
    "require_readable",
]  # fmt: skip
