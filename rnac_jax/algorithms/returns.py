"""Temporal differences, and the units that rewards are measured in."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from rnac_jax.actions import total
from rnac_jax.algorithms.batch import Batch, discounted_weights
from rnac_jax.networks.moments import per, tracked
from rnac_jax.recurrence import accumulate

_LEVEL_RATE = 0.05  # the level follows the policy as it improves


class Values(NamedTuple):
    """A critic's estimates along a batch. K is A for action values and 1 for state values."""

    outputs: Array  # [T + 1, B, K]
    at_cut: Array | None  # after `batch.cut.observation`, [T, B, K]


def taken(outputs: Array, action: Array) -> Array:
    """F_t: the estimate for the action taken."""
    if outputs.shape[-1] == 1:
        return outputs[..., 0]
    return total(jax.nn.one_hot(action, outputs.shape[-1]) * outputs)[..., 0]


def expected(outputs: Array, probabilities: Array) -> Array:
    """Σ_a π(a) F_t(a): the value of the history."""
    if outputs.shape[-1] == 1:
        return outputs[..., 0]
    return total(probabilities * outputs)[..., 0]


def td_errors(values: Values, batch: Batch, discount: Array, trace_decay: Array | float) -> Array:
    """Σ_k (γλ)^k δ_{t+k} within each episode, where δ_t = r_t + γ F_{t+1} - F_t. Shape [T, B].

    This is the λ-return less F_t, and with λ = 0 the paper's δ_t. Nothing is bootstrapped through
    a terminal state. At a time limit, F_{t+1} is the value after the last real observation.
    """
    estimates = taken(values.outputs, batch.history.action)
    following = estimates[1:]
    if batch.cut is not None and values.at_cut is not None:
        beyond = expected(values.at_cut, batch.cut.probabilities)
        following = jnp.where(batch.cut.truncated, beyond, following)
    errors = batch.reward + discount * ~batch.terminated * following - estimates[:-1]
    return accumulate(discount * trace_decay * ~batch.starts[1:], errors, reverse=True)


class Units(NamedTuple):
    """A change of units that leaves the best policy as it is: V becomes (V - level) / scale."""

    level: Array
    scale: Array
    batches: Array

    @classmethod
    def unknown(cls) -> Self:
        return cls(jnp.zeros(()), jnp.zeros(()), jnp.zeros(()))

    def apply(self, batch: Batch, discount: Array) -> Batch:
        """The batch with its rewards in these units."""
        centred = batch.reward - self.level * _stops(batch, discount)
        return batch._replace(reward=per(centred, self.scale))

    def largest(self, batch: Batch) -> "Units":
        """The paper's bounded rewards: divided by the largest size seen."""
        return self._replace(scale=jnp.maximum(self.scale, jnp.abs(batch.reward).max()))

    def standard(self, batch: Batch, discount: Array) -> "Units":
        """Units in which values have a mean near 0 and a spread near 1."""
        stops = _stops(batch, discount)
        level = tracked(self.level, batch.reward.mean() / stops.mean(), self.batches, _LEVEL_RATE)
        variance = jnp.mean((batch.reward - level * stops) ** 2) / (1 - discount**2)
        scale = jnp.sqrt(tracked(self.scale**2, variance, self.batches, 0))
        return Units(level, scale, self.batches + 1)


def start_value(batch: Batch, values: Values, units: Units, discount: Array) -> Array:
    """The policy's value, from the trajectories that began an episode; NaN if none did.

    It is their discounted reward, in the task's own units, and the critic's word for the rest.
    """
    weights = discounted_weights(batch, discount)
    rest = units.level + units.scale * expected(values.outputs[-1], batch.probabilities[-1])
    began = batch.starts[0].astype(rest.dtype)
    paid = weights * jnp.concatenate([batch.reward, rest[None]])
    return jnp.matmul(paid, began, precision="highest").sum() / began.sum()


def _stops(batch: Batch, discount: Array) -> Array:
    """The share of a constant value that each step pays out: 1 - γ, and all of it at the end."""
    return 1 - discount * ~batch.terminated
