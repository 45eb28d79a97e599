"""Declaring an algorithm's settings once, for checks, `--help`, sweep files and the docs."""

import dataclasses
import math
import sys
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import struct


class Rule(NamedTuple):
    """What a setting means and which values it takes."""

    kind: type  # bool, int, float or str
    help: str
    low: float = -math.inf
    high: float = math.inf
    choices: tuple[str, ...] = ()
    optional: bool = False  # None is allowed, and `help` says what it means


def number(
    default: float | None, help: str, low: float = 0, high: float = math.inf, optional: bool = False
) -> Any:
    """A real number from `low` to `high`. It is traced, so a sweep over it compiles once."""
    return _field(default, Rule(float, help, low, high, optional=optional or default is None))


def size(default: int | None, help: str, low: int = 1, high: int = 10**6) -> Any:
    """A whole number from `low` to `high` that sets a shape. Static."""
    return _field(default, Rule(int, help, low, high, optional=default is None))


def switch(default: bool, help: str) -> Any:
    """A code path that is on or off. Static."""
    return _field(default, Rule(bool, help))


def choice(default: str, others: tuple[str, ...], help: str) -> Any:
    """One of several named code paths. Static."""
    return _field(default, Rule(str, help, choices=(default, *others)))


def _field(default: Any, rule: Rule) -> Any:
    return struct.field(pytree_node=rule.kind is float, default=default, metadata={"rule": rule})


def rules(algorithm: Any) -> dict[str, Rule]:
    """The declared settings of an algorithm or its class, by name."""
    fields = dataclasses.fields(algorithm)
    return {field.name: field.metadata["rule"] for field in fields if "rule" in field.metadata}


def checked(algorithm: Any) -> Any:
    """The algorithm with each declared setting as its own Python type, or a `ValueError`."""
    values = {name: getattr(algorithm, name) for name in rules(algorithm)}
    clean = {name: check(name, values[name], rule) for name, rule in rules(algorithm).items()}
    return dataclasses.replace(algorithm, **clean)


def check(name: str, value: Any, rule: Rule) -> Any:
    """`value` as the type that `rule` asks for, or a `ValueError` that says what is allowed."""
    if isinstance(value, jax.core.Tracer) or (value is None and rule.optional):
        return value
    if isinstance(value, np.generic | np.ndarray | jax.Array) and value.ndim == 0:
        value = value.item()
    if rule.kind is str:
        allowed, wanted = value in rule.choices, f"one of {', '.join(rule.choices)}"
    elif rule.kind is bool:
        allowed, wanted = isinstance(value, bool), "true or false"
    else:
        allowed = (
            isinstance(value, int | float)
            and not isinstance(value, bool)
            and rule.low <= value <= rule.high
            and abs(value) <= sys.float_info.max
            and (rule.kind is float or float(value).is_integer())
        )
        wanted = "a number" if rule.kind is float else "a whole number"
        if rule.high < math.inf:
            wanted += f" from {rule.low:,} to {rule.high:,}"
        elif rule.low > -math.inf:
            wanted += f" of at least {rule.low:,}"
    if not allowed:
        raise ValueError(f"{name} must be {wanted}, got {value!r}.")
    return rule.kind(value)
