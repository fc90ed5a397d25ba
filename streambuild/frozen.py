"""`@frozen` stands for `@dataclass(frozen=True)`, and defines a class in a fraction of the time.

`dataclass` compiles six methods for each frozen class, and a command defines hundreds of classes before it
starts. Here it compiles only `__init__`, and only when the class is first used. The result is still a
dataclass, which compares, hashes and prints by its fields. An assignment to a field is refused by mypy, and
not at run time. So a class that users' Python code receives, such as a macro's context, should be a real
frozen dataclass.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform, overload

Class = TypeVar("Class", bound=type)


@overload
def frozen(cls: Class, /) -> Class: ...
@overload
def frozen(*, kw_only: bool) -> Callable[[Class], Class]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: Any = None, /, *, kw_only: bool = False) -> Any:
    if cls is None:
        return partial(frozen, kw_only=kw_only)
    # Without a docstring, `dataclass` spends time on writing one.
    cls.__doc__ = cls.__doc__ or cls.__name__
    dataclass(cls, init=False, eq=False, repr=False, kw_only=kw_only)
    names = [each.name for each in fields(cls) if each.compare]
    compared: Callable[[object], object] = attrgetter(*names) if names else lambda _: ()

    def equals(self: object, other: object) -> Any:
        return compared(self) == compared(other) if type(self) is type(other) else NotImplemented

    def first_init(self: object, /, *values: object, **named: object) -> None:
        # A subclass has the same fields, so its `__init__` serves the class too.
        subclass: Any = type(cls.__name__, (cls,), {"__doc__": cls.__doc__})
        cls.__init__ = dataclass(subclass, eq=False, repr=False).__init__
        cls.__init__(self, *values, **named)

    methods = {
        "__init__": first_init,
        "__eq__": equals,
        "__hash__": lambda self: hash(compared(self)),
        "__repr__": _repr,
    }
    for name in methods.keys() - vars(cls).keys():
        setattr(cls, name, methods[name])
    return cls


def _repr(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"
