"""Runs a proof that a table holds nothing that cannot be recomputed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import TypeAlias

from streambuild.frozen import frozen
from streambuild.planner.operations.proofs import Proof
from streambuild.planner.recomputation import CannotJudge
from streambuild.warehouse.client import Client, Row
from streambuild.warehouse.failures import ServerError
from streambuild.warehouse.in_flight import await_rows_in_flight
from streambuild.warehouse.request_settings import Settings

# The numbers of each bucket.
Measurement: TypeAlias = dict[str, list[int]]


@frozen
class Outcome:
    # Each completes "<table> ". `loss` tells of rows that would go; `remark` of something less sure.
    loss: str | None = None
    remark: str | None = None
    # The successor holds as much as the table, so the two must stay level.
    is_level: bool = False


class Prover:
    """Measures the table as it is made. Every other measurement is later, and so has at least its rows."""

    def __init__(
        self, client: Client, proof: Proof, read: Callable[[str, Settings], list[Row]] | None = None
    ) -> None:
        self.client = client
        self.proof = proof
        self._read = read or client.rows
        self._failure = ""
        self._held = self._measure(proof.held)

    @property
    def has_failed(self) -> bool:
        """Whether the server refused any of its queries so far."""
        return bool(self._failure)

    def by_successor(self) -> Outcome | None:
        """The cheap way. None if it settles nothing."""
        proof, held = self.proof, self._held
        new = self._measure(proof.successor) if proof.successor and held else None
        if held is None or new is None or any(_excess(held, new)):
            return None
        # With other SQL, rows that it adds could hide rows that it lacks.
        if not proof.successor_is_alike and any(_excess(new, self._measure(proof.held) or {})):
            return None
        return Outcome(remark=self._returning(new), is_level=proof.successor_is_alike)

    def by_recomputation(self, catch_up: Callable[[], None] = lambda: None) -> Outcome:
        proof, held = self.proof, self._held
        if held == {}:
            return Outcome()
        given = self._given()
        if held and given is not None and any(_excess(held, given)) and proof.source:
            # A batch may reach the table before it can be read in the input.
            with suppress(CannotJudge):
                await_rows_in_flight(self.client, proof.source)
            catch_up()
            given = self._given()
        if held is None or given is None:
            return Outcome(remark=f"could not be checked for rows that cannot be recomputed: {self._failure}")
        if not any(excess := self._unexplained(held, given)):
            return Outcome(remark=self._returning(given))
        if proof.doubt is None:
            return Outcome(loss=f"holds {self._amount(excess)} that {proof.lack}.")
        if any(
            absent := self._unexplained({bucket: held[bucket] for bucket in held.keys() - given.keys()}, {})
        ):
            return Outcome(loss=f"holds {self._amount(absent)} that {proof.lack}.")
        return Outcome(
            remark=f"holds {self._amount(excess)} that {proof.lack}. That may be only because {proof.doubt}."
        )

    def _unexplained(self, held: Measurement, given: Measurement) -> list[int]:
        """The excess, less what erased rows may account for."""
        pairs = zip(_excess(held, given), self.proof.units, strict=False)
        return [max(0, number - self.proof.residue.get(unit.name, 0)) for number, unit in pairs]

    def _given(self) -> Measurement | None:
        """The most that any recomputation gives, bucket by bucket. Without one, what the successor holds."""
        most: Measurement | None = None
        for found in self._measured(self.proof.recomputations or [self.proof.successor or ""]):
            most = most or {}
            most |= {
                bucket: list(map(max, numbers, most.get(bucket, numbers)))
                for bucket, numbers in found.items()
            }
            if not any(_excess(self._held or {}, most)):
                break
        return most

    def _measured(self, queries: Sequence[str]) -> Iterator[Measurement]:
        return (found for found in map(self._measure, queries) if found is not None)

    def _returning(self, given: Measurement) -> str | None:
        if (
            self.proof.is_thinned
            and not self.proof.doubt
            and any(lacking := _excess(given, self._measure(self.proof.held) or given))
        ):
            return (
                f"lacks {self._amount(lacking)} that its SQL gives, as after a DELETE. A rebuild brings "
                "those back."
            )
        return None

    def _amount(self, numbers: Sequence[int]) -> str:
        number, unit = next(pair for pair in zip(numbers, self.proof.units, strict=True) if pair[0])
        return unit.describe(number)

    def _measure(self, sql: str) -> Measurement | None:
        try:
            return dict(map(tuple, map(dict.values, self._read(sql, self.proof.settings))))
        except ServerError as error:
            self._failure = error.summary
            return None


def _excess(first: Measurement, second: Measurement) -> list[int]:
    """For each of the numbers: by how much it is higher in `first`, over the buckets where it is."""
    by_bucket = (
        [max(0, mine - other) for mine, other in zip_longest(numbers, second.get(bucket, ()), fillvalue=0)]
        for bucket, numbers in first.items()
    )
    return [sum(excesses) for excesses in zip(*by_bucket, strict=True)]
