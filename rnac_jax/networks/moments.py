"""Running means and spreads, which free a learner from the units of its data."""

from typing import NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

Tree = TypeVar("Tree")


class Moments(NamedTuple):
    """The mean and variance of all the batches seen so far."""

    mean: Array
    variance: Array
    batches: Array

    @classmethod
    def empty(cls, *shape: int) -> Self:
        return cls(jnp.zeros(shape), jnp.zeros(shape), jnp.zeros(()))

    def update(self, samples: Array) -> "Moments":
        """Take in one more batch, with samples on its first axis."""
        share = 1 / (self.batches + 1)
        # Measured from one sample, a constant has a variance of exactly zero.
        offsets = samples - samples[:1]
        shift = samples[0] + offsets.mean(axis=0) - self.mean
        variance = self.variance + share * shift**2
        variance += share * (offsets.var(axis=0) - variance)
        return Moments(self.mean + share * shift, variance, self.batches + 1)


def tracked(old: Tree, new: Tree, count: Array, rate: float) -> Tree:
    """The mean of `count` earlier values and a new one, which never counts for less than `rate`."""
    share = jnp.maximum(rate, 1 / (count + 1))
    mean: Tree = jax.tree.map(lambda old, new: old + share * (new - old), old, new)
    return mean


def per(value: Array | float, unit: Array) -> Array:
    """`value / unit`, or zero where the unit is zero because the data has not varied yet."""
    return jnp.where(unit == 0, 0 * value, value / jnp.where(unit == 0, 1, unit))
