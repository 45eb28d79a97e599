"""Declaring an algorithm's settings once, for checks, `--help`, sweep files and the docs."""

import dataclasses
import math
from typing import Any

from flax import struct

from rnac_jax.rules import Rule, check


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
