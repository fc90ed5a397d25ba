"""Creates, replaces and drops the relations of a sink, other than its capture."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from streambuild.catalog import Mark
from streambuild.catalog.sinks import Part, Shape, SinkDetails
from streambuild.planner.draft import Draft
from streambuild.planner.operations.base import Statement
from streambuild.planner.sinks.built import BuiltSink, digest
from streambuild.planner.steps import StepDraft
from streambuild.project.sinks import Sink
from streambuild.sql import outbox
from streambuild.sql.secrets import Reveal, hidden


class SinkParts:
    """Brings what is built in line with the sink. `reasons` collects what that changes, in words."""

    def __init__(self, draft: Draft, step: StepDraft, sink: Sink, built: BuiltSink, suffix: str) -> None:
        self.draft = draft
        self.ddl = draft.ddl
        self.step = step
        self.sink = sink
        self.built = built
        self.sql = built.sql
        self.suffix = suffix
        self.reasons: list[str] = []
        # The fingerprints of the links that it makes.
        self.links: list[str] = []
        self.has_replaced_link = False

    def plan(self, record: SinkDetails, shapes: Mapping[str, Shape], secrets: str | None) -> None:
        """`secrets` is their digest, or None if they cannot be read here."""
        built, sql, ddl = self.built, self.sql, self.ddl
        if built.parts and (missing := list(built.missing_parts())):
            self.reasons.append(f"restores {', '.join(missing)}")
        mark = self.draft.mark("sink", self.sink.name, record)
        if not built.part("batches"):
            work = self._work("batches")
            self._swap_in(
                "batches",
                "",
                Statement(ddl.create_table(work, outbox.BATCH_COLUMNS, outbox.BATCH_STORAGE, mark)),
            )
        elif built.record != record:
            self.step.switch.append(Statement(ddl.remark(sql.name("batches"), mark)))
            self.reasons.append("its keys changed")
        if not built.part("queue"):
            create = ddl.create_linked_table(self._work("queue"), sql.queue, self._mark("queue"))
            self._swap_in("queue", "", Statement(create))
        for shape in shapes.values():
            self._plan_shape(shape, secrets)
        self._plan_sender()

    def _plan_shape(self, shape: Shape, secrets: str | None) -> None:
        built, sql, ddl = self.built, self.sql, self.ddl
        suffix = built.details("outbox", shape.id).suffix or digest(self.suffix + shape.id)[:8]
        if not built.part("outbox", shape.id):
            details = SinkDetails(
                kind=shape.kind,
                columns=tuple((column.name, column.type) for column in shape.columns),
                key=shape.message_key,
                version=shape.version,
                suffix=suffix,
            )
            mark, work = self._mark("outbox", shape.id, details), self._work("outbox", shape.id)
            create = ddl.create_table(work, outbox.outbox_columns(shape), outbox.OUTBOX_STORAGE, mark)
            self._swap_in("outbox", shape.id, Statement(create, file=self.sink.file))
            self.reasons.append("its columns changed")
        self._plan_link(shape, suffix, secrets)
        views: tuple[tuple[Part, Part, str], ...] = (
            ("sweep", "outbox", sql.sweep(shape.id)),
            ("deliver", "link", sql.deliver(shape)),
        )
        for part, target, select in views:
            if not built.part(part, shape.id):
                name, mark = sql.name(part, shape.id), self._mark(part, shape.id)
                self.step.switch.append(
                    Statement(ddl.create_feed(name, sql.name(target, shape.id), select, mark))
                )

    def _plan_link(self, shape: Shape, suffix: str, secrets: str | None) -> None:
        """The rows that wait go through the new link, so a wrong address or password costs none of them."""
        sink, old = self.sink, self.built.details("link", shape.id)
        wanted = SinkDetails(
            fingerprint=digest(sink.link(shape, suffix, hidden)),
            secrets=old.secrets if secrets is None else secrets,
        )
        if (old.fingerprint, old.secrets) == (wanted.fingerprint, wanted.secrets):
            return
        if old.fingerprint:
            # Rows that lack a column of the new key can only leave by the old one.
            if not set(sink.key) <= {column.name for column in shape.columns} and not shape.message_key:
                return
            self.has_replaced_link = True
            is_rotated = old.fingerprint == wanted.fingerprint
            self.reasons.append("its secrets changed" if is_rotated else "its keys changed")

        def create(reveal: Reveal) -> str:
            mark = self._mark("link", shape.id, wanted)
            return self.ddl.create_linked_table(
                self._work("link", shape.id), sink.link(shape, suffix, reveal), mark
            )

        self.links.append(digest(sink.link(shape, "", hidden)))
        self._swap_in("link", shape.id, Statement.secret(create, sink.file))

    def _plan_sender(self) -> None:
        name = self.sql.name("sender")
        details = SinkDetails(fingerprint=sender_fingerprint(self.sink))
        if self.built.details("sender").fingerprint == details.fingerprint:
            return
        if self.built.part("sender"):
            self.step.switch.append(self.draft.drop_view(name))
            self.reasons.append("its keys changed")
        mark = self._mark("sender", details=details)
        self.step.switch.append(Statement(self.sql.create_sender(self.sink.pace, mark)))

    def _work(self, part: Part, shape: str = "") -> str:
        return self.draft.work(f"sink_{part}", f"{self.sink.name}{shape}")

    def _mark(self, part: Part, shape: str = "", details: SinkDetails | None = None) -> Mark:
        return self.draft.mark(
            "sink", self.sink.name, replace(details or SinkDetails(), part=part, shape=shape)
        )

    def _swap_in(self, part: Part, shape: str, create: Statement) -> None:
        """It is created before the commit, so that no secret reaches the journal."""
        name = self.sql.name(part, shape)
        self.draft.claim(name, "sink")
        self.step.prepare.append(create)
        self.step.switch.append(self.draft.swap_in(self._work(part, shape), name))


def sender_fingerprint(sink: Sink) -> str:
    """Only what the user chose counts, so that a new release replaces no sender."""
    return f"every {sink.pace.period}"


def drop_parts(draft: Draft, step: StepDraft, sink: BuiltSink, shapes: Iterable[str] | None = None) -> None:
    """Drops the parts of these shapes, or else the whole sink. A view goes before what it writes to."""
    order: list[Part] = ["capture", "sender", "deliver", "sweep", "link", "outbox", "queue", "batches"]
    wanted = None if shapes is None else set(shapes)
    places = sorted(
        (place for place in sink.parts if wanted is None or place[1] in wanted),
        key=lambda place: order.index(place[0]),
    )
    for relation in map(sink.parts.__getitem__, places):
        step.switch.append(draft.drop_view(relation.name) if relation.is_view else draft.discard(relation))
