"""A setting is declared with `setting` and these types, and checked against that declaration."""

import dataclasses
import functools
import inspect
import json
import types
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pydantic
from annotated_types import Ge, Gt, Le
from pydantic import AllowInfNan, BeforeValidator, Strict

from ecppo.errors import UsageError, shown, suggest

Role = Literal["static", "traced", "host", "incidental"]


def setting(
    default: Any,
    help: str,
    *,
    role: Role = "static",
    shapes_policy: bool = False,
    needs: tuple[str, Any] | None = None,
    built_in: tuple[str, ...] | None = None,
    varies: bool = False,
) -> Any:
    """Declare a field of an agent's `Settings`, with more than a type and a default.

    Args:
        default: The value that it has unless the user or `defaults_for` gives another.
        help: What `--help` says of it.
        role: A "static" setting is compiled in. A "traced" one is a float argument of the compiled
            program, so it can be swept. Only the host reads one of "host", and an "incidental" one
            changes nothing that is learned.
        shapes_policy: Whether weights mean something else under another value. `init` inherits it.
        needs: Another setting, and its value without which this one is refused.
        built_in: For a setting that takes `module:name` or an object, the other names it takes.
        varies: Whether `defaults_for` chooses the default, so that help is to show none.

    Returns:
        A dataclass field.
    """
    metadata = {"setting": (help, role, shapes_policy, needs, built_in, varies)}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


class Declared(NamedTuple):
    """This holds a setting's type and default, followed by the arguments of `setting`."""

    type: Any
    default: Any
    help: str = ""
    role: Role = "static"
    shapes_policy: bool = False
    needs: tuple[str, Any] | None = None
    built_in: tuple[str, ...] | None = None
    varies: bool = False
    is_pinned: bool = False
    """If true, a subclass has overridden the default, and no recipe changes it."""


def _declared(kind: type) -> dict[str, Declared]:
    """Return the settings of a class by name, those of its bases first."""
    found: dict[str, Declared] = {}
    for base in filter(dataclasses.is_dataclass, reversed(kind.__mro__)):
        own, hints = inspect.get_annotations(base), typing.get_type_hints(base, include_extras=True)
        for field in (field for field in dataclasses.fields(base) if field.name in own):
            factory, metadata = field.default_factory, field.metadata.get("setting", ())
            default = factory() if callable(factory) else field.default
            if field.name in found and not metadata:
                found[field.name] = found[field.name]._replace(default=default, is_pinned=True)
            else:
                found[field.name] = Declared(hints[field.name], default, *metadata)
    return found


declared: Callable[[type], dict[str, Declared]] = functools.cache(_declared)


def with_role(kind: type, role: Role) -> list[str]:
    return [name for name, each in declared(kind).items() if each.role == role]


def _whole(value: Any) -> Any:
    """Accept a float such as 1e6 as a whole number."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _through_json(table: Any) -> Any:
    """Round-trip through JSON, so that a resumed run sees exactly what a new one does."""

    def plain(value: Any) -> Any:
        return str(value) if isinstance(value, Path) else value.tolist()

    try:
        return json.loads(json.dumps({**table}, default=plain))
    except (TypeError, AttributeError) as error:
        raise ValueError from error


Switch = Annotated[bool, Strict()]
Text = Annotated[str, Strict()]
Whole = Annotated[int, Strict(), BeforeValidator(_whole)]
Count = Annotated[Whole, Gt(0)]
Number = Annotated[float, Strict(), AllowInfNan(False)]
Positive = Annotated[Number, Gt(0)]
NonNegative = Annotated[Number, Ge(0)]
Share = Annotated[Number, Ge(0), Le(1)]
Members = Annotated[Whole, Ge(1), Le(1000)]
Width = Annotated[Whole, Ge(1), Le(2**14)]
Table = Annotated[dict[str, Any], BeforeValidator(_through_json)]

_KINDS = {int: "a whole number", float: "a finite number", bool: "true or false", str: "text"}
_OUT_OF_RANGE = ("greater_than", "greater_than_equal", "less_than_equal")


def convert(name: str, kind: Any, value: Any) -> Any:
    """Convert `value` to the type `kind`, or raise a UsageError that names the setting."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    elif isinstance(value, list | tuple):
        value = [item.item() if isinstance(item, np.generic) else item for item in value]
    try:
        return _adapter(kind).validate_python(str(value) if isinstance(value, Path) else value)
    except pydantic.ValidationError as error:
        raise UsageError(_explain(name, kind, value, error.errors()[0]["type"])) from None


def bare(kind: Any) -> Any:
    """Strip a type of its constraints and of None."""
    if typing.get_origin(kind) in (Annotated, typing.Union, types.UnionType):
        return bare(typing.get_args(kind)[0])
    if typing.get_origin(kind) is tuple and typing.get_args(kind)[-1] is ...:
        return types.GenericAlias(tuple, (bare(typing.get_args(kind)[0]), ...))
    return kind


def allows_none(kind: Any) -> bool:
    return type(None) in typing.get_args(kind)


def bounds(kind: Any) -> str:
    """Describe a number's range in words, or return "" if it has none."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType, tuple):
        return bounds(parts[0])
    limits = {n: getattr(part, n) for part in parts for n in ("gt", "ge", "le") if hasattr(part, n)}
    if "le" in limits:
        return f"from {limits['ge']:,} to {limits['le']:,}"
    if "gt" in limits:
        return f"above {limits['gt']:,}"
    return f"{limits['ge']:,} or more" if limits else ""


@functools.cache
def _adapter(kind: Any) -> pydantic.TypeAdapter:
    return pydantic.TypeAdapter(kind)


def _explain(name: str, kind: Any, value: Any, fault: str) -> str:
    plain = bare(kind)
    origin, parts = typing.get_origin(plain), typing.get_args(plain)
    if origin is Literal:
        return f"{name} {shown(value)} is unknown. {suggest(str(value), parts)}"
    if origin is dict:
        return (
            f"{name} must map names to numbers, text or lists, not {shown(value)}. For anything "
            "else, construct the environment yourself and pass the object."
        )
    if origin is tuple and parts[0] in _KINDS:
        each = f"{_KINDS[parts[0]]} {bounds(kind)}".strip()
        return f"{name} must be a list in which each entry is {each}, not {shown(value)}."
    expected = bounds(kind) if fault in _OUT_OF_RANGE else _KINDS.get(plain, f"a {plain}")
    return f"{name} must be {expected}, not {shown(value)}."
