"""Algorithms, environments and policies as JSON: to compare them, and to make them again.

Numbers, strings and None stand for themselves, and a tuple is a list. An array is
`{"array": name}`. Anything else is `{"type": "module:Class", "fields": {name: ...}}`.
"""

import dataclasses
import functools
import hashlib
import importlib
import inspect
import json
import math
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

# A file can cause these imports and no others, and it can name only plain records.
_OURS = ("rnac_jax.interfaces", "rnac_jax.networks.", "rnac_jax.envs.", "rnac_jax.algorithms.")


class ForeignType(ValueError):
    """A description names a class that cannot safely be made from it."""


def describe(value: Any) -> Any:
    """`value` as JSON, with each array's digest as its name. Equal values have equal descriptions.

    A function is described by its name and what it closes over, which tells `optax.adam(0.1)`
    from `optax.adam(0.2)`. Source code is no part of a description.
    """
    return encode(value, lambda _, array: _digest(array) if array.ndim else array.item())


def fingerprint(value: Any) -> str:
    """A short hash of `describe(value)`."""
    return hashlib.sha256(json.dumps(describe(value), sort_keys=True).encode()).hexdigest()[:16]


def differences(stored: Any, value: Any, path: str = "") -> Iterator[str]:
    """In words, each way in which `value` is not what was described as `stored`.

    A field that a later release added makes no difference while it has its default.
    """
    if dataclasses.is_dataclass(value) and _is_a(stored, type_name(value)):
        for field in dataclasses.fields(value):
            before = stored["fields"].get(field.name, describe(field.default))
            yield from differences(before, getattr(value, field.name), _join(path, field.name))
    elif stored != (now := describe(value)):
        was, here = _brief(stored), _brief(now)
        yield f"{path} differs" if was == here else f"{path} is {was} there and {here} here"


def encode(
    value: Any,
    on_array: Callable[[str, np.ndarray], Any],
    path: str = "",
    inside: tuple[int, ...] = (),
) -> Any:
    """`value` as JSON, with `on_array(path, array)` in the place of each array."""
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        value = on_array(path, to_numpy(value))
        if isinstance(value, dict):
            return value
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    if id(value) in inside:
        return {"type": type_name(value), "fields": {}}
    fields = {
        name: encode(part, on_array, _join(path, name), (*inside, id(value)))
        for name, part in _fields(value).items()
    }
    if type(value) in (tuple, list):
        return list(fields.values())
    return {"type": type_name(value), "fields": fields}


def decode(description: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Make again what `encode` described, or raise `ForeignType`."""
    match description:
        case {"array": name}:
            return arrays[name]
        case {"float": text}:
            return float(text)
        case {"type": name, "fields": fields}:
            return _record(name, {key: decode(part, arrays) for key, part in fields.items()})
        case list():
            return tuple(decode(part, arrays) for part in description)
    return description


def to_numpy(leaf: Any) -> np.ndarray:
    """A leaf as a contiguous NumPy array; a random key as its bits."""
    return np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf, order="C")


def is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def type_name(value: Any) -> str:
    """`module:Name` of a function or a class, or else of the value's class."""
    named = value if hasattr(value, "__qualname__") else type(value)
    return f"{getattr(named, '__module__', None)}:{named.__qualname__}"


def _fields(value: Any) -> dict[str, Any]:
    if inspect.isclass(value) or inspect.ismodule(value):
        return {"name": value.__name__}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple | list):
        names = getattr(value, "_fields", map(str, range(len(value))))
        return dict(zip(names, value, strict=True))
    if isinstance(value, Mapping):
        return {str(key): part for key, part in value.items()}
    if isinstance(value, functools.partial):
        return {"function": value.func, "arguments": value.args, **value.keywords}
    if inspect.ismethod(value):
        return {"self": value.__self__}
    if inspect.isfunction(value):
        used = inspect.getclosurevars(value)
        constants = *value.__code__.co_consts, *(used.globals[n] for n in sorted(used.globals))
        numbers = [part for part in constants if isinstance(part, int | float)]
        return {"numbers": numbers, "defaults": value.__defaults__, **used.nonlocals}
    if isinstance(value, set | frozenset):
        return {"members": sorted(map(repr, value))}
    if hasattr(value, "__dict__"):
        return {name: part for name, part in vars(value).items() if not name.startswith("__")}
    return {"text": re.sub(" at 0x[0-9a-f]+", "", repr(value))}


def _record(name: str, fields: dict[str, Any]) -> Any:
    module, _, attribute = name.partition(":")
    if module.startswith(_OURS):
        importlib.import_module(module)
    found: Any = getattr(sys.modules.get(module), "__dict__", {}).get(attribute)
    if found is dict:
        return fields
    if inspect.isclass(found) and issubclass(found, struct.PyTreeNode):
        return found(**fields)
    if inspect.isclass(found) and issubclass(found, tuple) and hasattr(found, "_field_defaults"):
        values = found._field_defaults | fields
        return tuple.__new__(found, [values[field] for field in vars(found)["_fields"]])
    raise ForeignType(f"{name} is not a PyTreeNode or named tuple that this program has imported")


def _digest(array: np.ndarray) -> dict[str, str]:
    digest = hashlib.sha256(array.reshape(-1).view(np.uint8).data).hexdigest()[:16]
    return {"array": f"{array.dtype}{list(array.shape)} {digest}"}


def _is_a(description: Any, name: str) -> bool:
    return isinstance(description, dict) and description.get("type") == name


def _brief(description: Any) -> str:
    if isinstance(description, dict):
        return str(description.get("float") or description.get("type", "").partition(":")[2])
    return "" if isinstance(description, list) and len(description) > 8 else repr(description)


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
