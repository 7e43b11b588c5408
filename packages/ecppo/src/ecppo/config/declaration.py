"""The words in which a setting is declared, and the check that follows from a declaration."""

import dataclasses
import functools
import json
import types
import typing
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pydantic
from annotated_types import Ge, Gt, Le
from pydantic import AllowInfNan, BeforeValidator, Strict

from ecppo.errors import UsageError, shown, suggest

Role = Literal["size", "rate", "budget", "incidental"]
"""A size is compiled in, and a rate is an argument of the compiled program. The budget and the
names of presets are read by the host alone. An incidental setting changes nothing that is learned.
"""


def setting(
    default: Any,
    meaning: str,
    *,
    role: Role = "size",
    was: Any = dataclasses.MISSING,
    shapes_policy: bool = False,
    needs: tuple[str, Any] | None = None,
) -> Any:
    """A field of Config. Flags, checks, help and the reference page all come from it.

    Args:
        default: None leaves the value to the agent and the preset.
        meaning: The help text.
        role: See `Role`.
        was: The value that gives the behaviour of format 1, if the default no longer does.
        shapes_policy: Whether weights mean something else under another value.
        needs: Another setting and the value without which this one has no effect.
    """
    facts = {"help": meaning, "role": role, "shapes_policy": shapes_policy, "needs": needs}
    if was is not dataclasses.MISSING:
        facts["was"] = was
    if isinstance(default, dict):
        return dataclasses.field(default_factory=dict, metadata=facts)
    return dataclasses.field(default=default, metadata=facts)


def _whole(value: Any) -> Any:
    """1e6 is a whole number."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _through_json(table: Any) -> Any:
    """So that a resumed run sees exactly what a new one does."""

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
Table = Annotated[dict[str, Any], BeforeValidator(_through_json)]

_KINDS = {int: "a whole number", float: "a finite number", bool: "true or false", str: "text"}
_OUT_OF_RANGE = ("greater_than", "greater_than_equal", "less_than_equal")


def convert(name: str, kind: Any, value: Any) -> Any:
    """`value` as the type `kind`, or a UsageError that names it."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    elif isinstance(value, list | tuple):
        value = [item.item() if isinstance(item, np.generic) else item for item in value]
    try:
        return _adapter(kind).validate_python(str(value) if isinstance(value, Path) else value)
    except pydantic.ValidationError as error:
        raise UsageError(_explain(name, kind, value, error.errors()[0]["type"])) from None


def bare(kind: Any) -> Any:
    """A type without its checks, and without None."""
    if typing.get_origin(kind) in (Annotated, typing.Union, types.UnionType):
        return bare(typing.get_args(kind)[0])
    if typing.get_origin(kind) is tuple:
        return types.GenericAlias(tuple, (bare(typing.get_args(kind)[0]), ...))
    return kind


def bounds(kind: Any) -> str:
    """The range of a number in words, or nothing."""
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
    if origin is tuple:
        each = f"{_KINDS[parts[0]]} {bounds(kind)}".strip()
        return f"{name} must be a list in which each entry is {each}, not {shown(value)}."
    expected = bounds(kind) if fault in _OUT_OF_RANGE else _KINDS[plain]
    return f"{name} must be {expected}, not {shown(value)}."
