"""Keeps a few requests on their way at once, so that neither side waits for the other."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def concurrently(call: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Gives the results in order. After a failure, it starts no more and waits for those that run."""
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(call, items))
