"""Arithmetic over the action axis, which is always the last and usually short.

XLA's CPU back end is many times slower at reducing a short axis than at adding its slices.
"""

import functools
import itertools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

_SHORT = 12


def total(values: Array) -> Array:
    """The sum over actions, keeping that axis."""
    return _fold(jnp.add, jnp.sum, values)


def softmax(logits: Array) -> Array:
    weights = jnp.exp(logits - _fold(jnp.maximum, jnp.max, logits))
    return weights / total(weights)


def logarithm(probabilities: Array) -> Array:
    """ln π, kept finite where π has rounded to zero."""
    return jnp.log(jnp.maximum(probabilities, jnp.finfo(probabilities.dtype).tiny))


def sample_action(uniform: Array, probabilities: Array) -> Array:
    """Draw one action by inverse CDF."""
    if len(probabilities) > _SHORT:
        return jnp.sum(jnp.cumsum(probabilities)[:-1] <= uniform, dtype=jnp.int32)
    passed = (bound <= uniform for bound in itertools.accumulate(probabilities[:-1]))
    return sum(passed, jnp.zeros((), jnp.int32))


def _fold(pair: Callable[..., Array], whole: Callable[..., Array], values: Array) -> Array:
    count = values.shape[-1]
    if count > _SHORT:
        return whole(values, axis=-1, keepdims=True)
    return functools.reduce(pair, (values[..., index : index + 1] for index in range(count)))
