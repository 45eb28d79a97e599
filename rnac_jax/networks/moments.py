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

    def update(self, samples: Array, weight: Array | float = 1) -> "Moments":
        """Take in one more batch, shape [T, B, D], which counts `weight` times as the others."""
        share = weight / (self.batches + weight)
        # Measured from one sample, a constant has a variance of exactly zero.
        offsets = samples - samples[:1, :1]
        mean = _mean_over_steps(offsets)
        shift = samples[0, 0] + mean - self.mean
        variance = self.variance + share * shift**2
        variance += share * (_mean_over_steps((offsets - mean[None, None]) ** 2) - variance)
        return Moments(self.mean + share * shift, variance, self.batches + weight)


def _mean_over_steps(samples: Array) -> Array:
    """The mean over T and B. A CPU is slow at adding up short rows, so long ones go first."""
    sums = jnp.matmul(jnp.ones(len(samples)), jax.lax.collapse(samples, 1), precision="highest")
    return sums.reshape(samples.shape[1:]).mean(axis=0) / len(samples)


def ema(old: Tree, new: Tree, count: Array, rate: float) -> Tree:
    """An exponential moving average that starts as the plain mean of its `count` + 1 values."""
    share = jnp.maximum(rate, 1 / (count + 1))
    mean: Tree = jax.tree.map(lambda old, new: old + share * (new - old), old, new)
    return mean


def safe_divide(value: Array | float, unit: Array) -> Array:
    """`value / unit`, or zero where the unit is zero because the data has not varied yet."""
    return jnp.where(unit == 0, 0 * value, value / jnp.where(unit == 0, 1, unit))
