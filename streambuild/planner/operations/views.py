"""Finding the materialized views that a switch can leave in place.

A view follows its input and its target by name, so it goes on working once they are exchanged.
"""

from collections.abc import Iterator, Mapping

from streambuild.frozen import frozen
from streambuild.planner.operations.base import Operation, comment


@frozen
class LiveView:
    name: str
    # The table that it must be attached to.
    input: str
    # The view of the model's shadow, which the server has made from the SQL that is wanted.
    shadow_view: str


@frozen
class FindUnchangedViews(Operation):
    """Only the server can tell, since it expands users' functions and notes who made a view."""

    views: tuple[LiveView, ...]
    # Each work table, to the table that it stands for.
    live_names: Mapping[str, str]

    def script(self) -> Iterator[str]:
        yield comment("Find the live views that the server has stored just as it stores the shadows' views")
