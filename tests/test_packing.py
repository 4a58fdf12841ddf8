"""Stored state says which format it has, and comes back as the classes that it was."""

from dataclasses import dataclass, make_dataclass

import pytest

from robustcast import InputError
from robustcast._utils import packing
from robustcast._utils.packing import OutdatedStateError, Tagged, pack, unpack, unpack_field


class Shape(Tagged):
    pass


@dataclass
class Circle(Shape):
    radius: float


@dataclass
class Square(Shape):
    side: float


@dataclass
class Drawing:
    title: str
    shapes: list[Shape]


DRAWING = Drawing("two", [Square(2.0), Circle(1.0)])


def test_subclasses_come_back_as_themselves():
    assert unpack(Drawing, pack(DRAWING)) == DRAWING


def test_a_class_that_is_not_defined_is_named_and_never_imported():
    stranger = make_dataclass("Stranger", ["size"], bases=(Tagged,))
    with pytest.raises(InputError, match="class named Stranger"):
        unpack(Drawing, pack(Drawing("odd", [stranger(1)])))


def test_another_format_is_refused_but_its_settings_can_be_read(monkeypatch):
    stored = pack(DRAWING)
    monkeypatch.setattr(packing, "FORMAT", packing.FORMAT + 1)
    with pytest.raises(OutdatedStateError):
        unpack(Drawing, stored)
    assert unpack_field(str, stored, "title") == "two"


def test_a_renamed_field_is_outdated_state():
    with pytest.raises(OutdatedStateError, match="radius"):
        unpack(make_dataclass("Circle", [("size", float)]), pack(Wheel(1.0)))


@dataclass
class Wheel:
    radius: float


def test_an_untagged_union_is_an_error_and_not_a_dict():
    cart = make_dataclass("Cart", [("part", Wheel | Drawing)])
    with pytest.raises(TypeError, match="Tagged"):
        unpack(cart, pack(cart(Wheel(1.0))))
