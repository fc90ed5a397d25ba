from dataclasses import asdict, field, replace

import pytest

from streambuild.frozen import frozen


def test_a_frozen_class_compares_hashes_and_prints_by_its_fields():
    @frozen
    class Point:
        x: int
        y: int = 0
        secret: str = field(default="", repr=False, compare=False)
        unit: str = field(default="m", repr=False, init=False)

    assert Point(1).unit == "m"
    assert Point(1, secret="a") == Point(1, 0) != Point(1, 2)
    assert len({Point(1, secret="a"), Point(1), Point(2)}) == 2
    assert repr(Point(1, secret="a")).endswith("Point(x=1, y=0)")
    assert replace(Point(1), y=2) == Point(1, 2)


@pytest.mark.parametrize("parent_first", [True, False])
def test_a_class_and_its_subclass_keep_their_own_fields_whichever_is_used_first(parent_first):
    @frozen(kw_only=True)
    class Parent:
        names: list[str] = field(default_factory=list)

        def __post_init__(self):
            self.names.append("seen")

    @frozen
    class Child(Parent):
        size: int

    if parent_first:
        Parent()
    assert asdict(Child(3)) == {"names": ["seen"], "size": 3}
    assert asdict(Parent()) == {"names": ["seen"]}
    with pytest.raises(TypeError):
        Parent([])
    with pytest.raises(TypeError):
        Child()
