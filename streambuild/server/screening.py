"""Whom a template is being rendered for. Macros and filters ask here, so that no page can forget to."""

from contextvars import ContextVar

from streambuild.wording import without_values

FOR_OPERATOR: ContextVar[bool] = ContextVar("for_operator", default=False)


def is_operator() -> bool:
    return FOR_OPERATOR.get()


def screened(message: object) -> str:
    """A viewer does not get the parts of messages and rows that an error quotes."""
    return str(message) if is_operator() else without_values(str(message))
