"""A sink as it stands in the warehouse."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence

from streambuild.catalog import Catalog, Column, Relation, Storage
from streambuild.catalog.sinks import Part, Shape, SinkDetails
from streambuild.compiler.sinks import shape_of
from streambuild.frozen import frozen
from streambuild.sql.ddl import Ddl
from streambuild.sql.outbox import SinkSql

SHARED_PARTS: tuple[Part, ...] = ("batches", "queue", "sender")
SHAPE_PARTS: tuple[Part, ...] = ("outbox", "link", "deliver", "sweep")


@frozen
class BuiltSink:
    """It may have no part at all."""

    catalog: Catalog
    name: str
    # By part, and by the id of the shape if the part belongs to one.
    parts: Mapping[tuple[Part, str], Relation]

    @property
    def sql(self) -> SinkSql:
        return SinkSql(Ddl(self.catalog.database), self.name)

    def part(self, part: Part, shape: str = "") -> Relation | None:
        return self.parts.get((part, shape))

    def details(self, part: Part, shape: str = "") -> SinkDetails:
        found = self.part(part, shape)
        return found.details(SinkDetails) if found else SinkDetails()

    @property
    def record(self) -> SinkDetails:
        """Its keys, as of its last build."""
        return self.details("batches")

    @property
    def shapes(self) -> dict[str, Shape]:
        """Those that have an outbox."""
        outboxes = (self.details(*place) for place in self.parts if place[0] == "outbox")
        return {
            found.shape: Shape(found.kind, tuple(Column(*c) for c in found.columns), found.key, found.version)
            for found in outboxes
        }

    @property
    def table(self) -> Relation | None:
        """The model's table whose new rows it takes."""
        return self.catalog.relations.get(self.details("capture").table)

    def backlog(self, shape: str | None = None) -> int:
        shapes = [shape] if shape else self.shapes
        return sum(self.catalog.backlogs.get(self.sql.name("outbox", each), 0) for each in shapes)

    def missing_parts(self) -> Iterator[str]:
        wanted = [(part, "") for part in SHARED_PARTS]
        shapes = sorted({*self.shapes, self.details("capture").shape} - {""})
        wanted += [(part, shape) for shape in shapes for part in SHAPE_PARTS]
        return (self.sql.name(*place) for place in wanted if place not in self.parts)


def built_sinks(catalog: Catalog, project: str) -> dict[str, BuiltSink]:
    parts: dict[str, dict[tuple[Part, str], Relation]] = {}
    for relation in catalog.marked("sink", project):
        name, details = relation.marked.name, relation.details(SinkDetails)
        place = (details.part, details.shape if details.part in SHAPE_PARTS else "")
        # Someone's copy of one of its tables has the same mark.
        if relation.name == SinkSql(Ddl(catalog.database), name).name(*place):
            parts.setdefault(name, {})[place] = relation
    return {name: BuiltSink(catalog, name, found) for name, found in sorted(parts.items())}


def recorded_shape(record: SinkDetails, outputs: Sequence[Column], storage: Storage | None) -> Shape:
    """Raises Unsendable."""
    return shape_of(record.kind, record.chosen, record.key, outputs, storage)


def digest(definition: str) -> str:
    return hashlib.sha256(definition.encode()).hexdigest()[:16]
