"""Keeps a few requests on their way at once, so that neither side waits for the other."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

AT_ONCE = 4
Item = TypeVar("Item")
Result = TypeVar("Result")


def concurrently(call: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Gives the results in order. It raises the first failure, once no call is running any more."""
    with ThreadPoolExecutor(AT_ONCE) as pool:
        return list(pool.map(call, items))


def meanwhile(call: Callable[[], Result]) -> Callable[[], Result]:
    """Starts `call`, and gives a function that waits for its result."""
    pool = ThreadPoolExecutor(1)
    running = pool.submit(call)
    pool.shutdown(wait=False)
    return running.result
