"""`@frozen` stands for `@dataclass(frozen=True)`, and defines a class in a fraction of the time.

`dataclass` compiles six methods for each frozen class, and a command defines hundreds of classes before it
starts. Here it sees a class only when that is first used, and compiles only `__init__`. The result is still a
dataclass, which compares, hashes and prints by its fields. An assignment to a field is refused by mypy, and
not at run time. So a class that users' Python code receives, such as a macro's context, should be a real
frozen dataclass.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cache, partial
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform, overload

Class = TypeVar("Class", bound=type)
# What `dataclass` reads from a class besides its fields, and what it adds.
_READ = ("__module__", "__orig_bases__", "__post_init__")
_ADDED = ("__dataclass_fields__", "__dataclass_params__", "__match_args__", "__init__")


@overload
def frozen(cls: Class, /) -> Class: ...
@overload
def frozen(*, kw_only: bool) -> Callable[[Class], Class]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: Any = None, /, *, kw_only: bool = False) -> Any:
    if cls is None:
        return partial(frozen, kw_only=kw_only)

    @cache
    def complete() -> Callable[[object], object]:
        """Gives the getter of the compared fields. It works on a twin, since other threads may use `cls`."""
        annotations = cls.__annotations__
        body = {name: value for name, value in vars(cls).items() if name in annotations or name in _READ}
        # Without a docstring, `dataclass` spends time on writing one.
        twin = type(cls.__name__, cls.__bases__, {**body, "__annotations__": annotations, "__doc__": "Twin"})
        dataclass(twin, eq=False, repr=False, kw_only=kw_only)
        # The twin's defaults take the place of each `field(default=...)`.
        for name in (*(annotations.keys() & vars(twin).keys()), *_ADDED):
            setattr(cls, name, vars(twin)[name])
        names = [each.name for each in fields(cls) if each.compare]
        return attrgetter(*names) if names else lambda _: ()

    def equals(self: object, other: object) -> Any:
        return complete()(self) == complete()(other) if type(self) is type(other) else NotImplemented

    methods = {"__eq__": equals, "__hash__": lambda self: hash(complete()(self)), "__repr__": _repr}
    for name in methods.keys() - vars(cls).keys():
        setattr(cls, name, methods[name])
    for name in _ADDED:
        setattr(cls, name, _Pending(cls, name, complete))
    return cls


class _Pending:
    """Stands in for an attribute of a class until `complete` has set it."""

    def __init__(self, cls: type, name: str, complete: Callable[[], object]) -> None:
        self.cls, self.name, self.complete = cls, name, complete

    def __get__(self, instance: object, owner: type) -> Any:
        self.complete()
        value = vars(self.cls)[self.name]
        return value.__get__(instance, owner) if callable(value) else value


def _repr(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"
