"""Places in a topic, as `start_from` and `source seek` name them."""

from datetime import UTC, datetime
from typing import Any, NamedTuple

from streambuild.frozen import frozen
from streambuild.project.schema import Invalid
from streambuild.project.values import parse_duration

TIME_HINT = "A time is a date (2026-03-01), an ISO time (2026-03-01T08:00:00+01:00) or an age (-24h)."


class Partition(NamedTuple):
    topic: str
    number: int


@frozen
class Position:
    """A place in every partition: `earliest`, `latest`, or the first message at or after a time."""

    text: str = "earliest"

    @classmethod
    def parse(cls, value: Any) -> "Position":
        position = cls(str(value).strip())
        try:
            position.milliseconds(0)
        except (ValueError, OverflowError):
            raise Invalid("must be `earliest`, `latest` or a time", TIME_HINT) from None
        return position

    @property
    def is_earliest(self) -> bool:
        return self.text == "earliest"

    def milliseconds(self, now: float) -> int | None:
        """Since 1970. None unless it is a time."""
        if self.text in ("earliest", "latest"):
            return None
        if self.text.startswith("-") and (age := parse_duration(self.text[1:])) is not None:
            return max(0, round((now - age) * 1000))
        moment = datetime.fromisoformat(self.text)
        return max(0, round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000))
