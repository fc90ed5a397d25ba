"""Decodes set-aside messages again, and passes on those that decode."""

from collections.abc import Iterator, Sequence

from streambuild.errors import StreamBuildError
from streambuild.executor.operations.base import perform
from streambuild.executor.step_run import StepRun
from streambuild.planner.operations.retries import DecodeAgain, ForgetDecoded, PassOn
from streambuild.sql.query import subquery
from streambuild.sql.set_aside import NUMBER
from streambuild.warehouse.failures import ServerError
from streambuild.warehouse.rehearsal import Rehearsal, lacks_resources
from streambuild.wording import counted

_BATCH_MESSAGES = 128
# Messages go into the statement in hex, and the client allows statements of 64 MB.
_BATCH_BYTES = 8 << 20
Batch = Sequence[tuple[int, bytes]]


@perform.register
def decode_again(operation: DecodeAgain, run: StepRun) -> None:
    failed, first_reason = 0, ""

    def decode(batch: Batch) -> None:
        nonlocal failed, first_reason
        try:
            run.session.execute(operation.insert(operation.select(batch), run.client.reveal), slow=True)
        except ServerError as error:
            _stop_unless_a_message_is_to_blame(operation.source, error)
            if len(batch) == 1:
                failed, first_reason = failed + 1, first_reason or error.summary.partition("\n")[0]
            else:
                decode(batch[: len(batch) // 2])
                decode(batch[len(batch) // 2 :])

    for batch in _batches(operation, run):
        decode(batch)
    if failed:
        run.session.warn(
            f"Still set aside: {counted(failed, 'message')} of `{operation.source}`. The first fails with: "
            f"{first_reason}"
        )


def _batches(operation: DecodeAgain, run: StepRun) -> Iterator[Batch]:
    for first in range(1, run.count(operation.waiting) + 1, _BATCH_MESSAGES):
        rows = run.session.rows(
            f"SELECT {NUMBER.name} AS number, hex(kafka_value) AS body FROM "
            f"{run.ddl.name(operation.waiting)} "
            f"WHERE number >= {first} AND number < {first + _BATCH_MESSAGES} ORDER BY number"
        )
        messages = [(row["number"], bytes.fromhex(row["body"])) for row in rows]
        size = max(1, _BATCH_BYTES // (1 + max(len(body) for _, body in messages)))
        yield from (messages[start : start + size] for start in range(0, len(messages), size))


def _stop_unless_a_message_is_to_blame(source: str, error: ServerError) -> None:
    # An id that the registry does not know is the fault of the message that has it.
    if "while fetching schema id" in error.message and "status code: 404" not in error.message:
        raise StreamBuildError(
            f"ClickHouse cannot get a schema from the registry of `{source}`: {error.summary}",
            "The messages stay set aside. Run the command again once the registry answers.",
        ) from None
    if lacks_resources(error) or error.name in ("ACCESS_DENIED", "UNKNOWN_TABLE"):
        raise error


@perform.register
def pass_on(operation: PassOn, run: StepRun) -> None:
    if not (count := run.count(operation.decoded)):
        return
    # An insert that fails has reached some views and not others, and cannot be repeated. So it is rehearsed.
    rehearsal = Rehearsal(run.client, operation.landing)
    for view, error in rehearsal.failures(subquery(operation.rows), with_margin=True).items():
        raise StreamBuildError(
            f"{view} would throw on the decoded messages of `{operation.source}`: {error.summary}",
            "The messages stay set aside. Correct that model, build it, and run the command again.",
        )
    with run.session.step(f"Pass on {counted(count, 'row')}"):
        try:
            perform(operation.insert, run)
        except ServerError as error:
            error.outcome = (
                "Some models may lack rows that have landed. "
                f"Run `streambuild build --select source:{operation.source}`, and then retry again."
            )
            raise


@perform.register
def forget_decoded(operation: ForgetDecoded, run: StepRun) -> None:
    if run.client.value(operation.count):
        perform(operation.delete, run)
