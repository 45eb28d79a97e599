"""Declaring an algorithm's settings once, for checks, `--help`, sweep files and the docs."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any

from flax import struct

from rnac_jax.checks import Rule, check


def number(
    default: float | None, help: str, low: float = 0, high: float = math.inf, optional: bool = False
) -> Any:
    """A real number from `low` to `high`. It is traced, so a sweep over it compiles once."""
    return setting(default, Rule(float, help, low, high, optional=optional))


def size(default: int | None, help: str, low: int = 1, high: int = 10**6) -> Any:
    """A whole number from `low` to `high` that sets a shape. Static."""
    return setting(default, Rule(int, help, low, high))


def switch(default: bool | None, help: str) -> Any:
    """A code path that is on or off. Static."""
    return setting(default, Rule(bool, help))


def choice(default: str, choices: Iterable[str], help: str, method: str = "") -> Any:
    """One of several named code paths, or an object of the user's that has `method`. Static."""
    return setting(default, Rule(str, help, choices=tuple(choices), method=method))


def setting(default: Any, rule: Rule) -> Any:
    """A setting that follows `rule`. If its default is None, `prepare` may choose it."""
    rule = rule._replace(optional=rule.optional or default is None)
    return struct.field(pytree_node=rule.kind is float, default=default, metadata={"rule": rule})


def declared_settings(algorithm: Any) -> dict[str, Rule]:
    """The declared settings of an algorithm or its class, by name."""
    fields = dataclasses.fields(algorithm)
    return {field.name: field.metadata["rule"] for field in fields if "rule" in field.metadata}


def checked(algorithm: Any) -> Any:
    """The algorithm with each declared setting as its own Python type, or a `ValueError`."""
    values = {name: getattr(algorithm, name) for name in declared_settings(algorithm)}
    clean = {
        name: check(name, values[name], rule) for name, rule in declared_settings(algorithm).items()
    }
    return dataclasses.replace(algorithm, **clean)


def by_budget(short: float, long: float, until: float = 20e6) -> Callable[[int], float]:
    """A default that moves from one value to the other between 1M steps and `until`."""
    return lambda steps: round(
        short * (long / short) ** min(max(math.log(steps / 1e6, until / 1e6), 0), 1), 4
    )


def filled(algorithm: Any, steps: int, **defaults: Any) -> Any:
    """The algorithm with `defaults` for those of its settings that are None."""
    unset = {name: x for name, x in defaults.items() if getattr(algorithm, name) is None}
    return algorithm.replace(**{name: x(steps) if callable(x) else x for name, x in unset.items()})
