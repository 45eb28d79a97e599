"""The input X_t: an observation and an action, as one vector."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rnac_jax.interfaces import Env, Spaces
from rnac_jax.networks.moments import Moments, per

_CLIP = 10.0  # standard deviations
_MOST_ONE_HOT_ROWS = 2048


class Encoder(struct.PyTreeNode):
    """X = (observation, one-hot action) / √2, so that ‖X‖ ≤ 1 if the observation's norm is.

    A discrete observation is one-hot, or its row of `features`. X itself is never built: a
    one-hot picks a row of U.
    """

    spaces: Spaces = struct.field(pytree_node=False)
    actions: int = struct.field(pytree_node=False)  # A, or A + 1 to allow for "no action yet"
    features: Any = None  # [Y, F]
    moments: Moments | None = None  # of real-valued observations, if they are standardised

    @classmethod
    def of(cls, env: Env, actions: int, standardise: bool) -> Self:
        encoder = cls(env.spaces, actions, env.features)
        if standardise and not encoder.one_hot:
            return encoder.replace(moments=Moments.empty(encoder.size - actions))
        return encoder

    @property
    def one_hot(self) -> bool:
        return self.spaces.discrete and self.features is None

    @property
    def size(self) -> int:
        """D, the length of X."""
        seen = self.spaces.observations if self.features is None else self.features.shape[-1]
        return int(seen + self.actions)

    def drive(self, weights: Array, observation: Array, action: Array) -> Array:
        """U X for one step, shape [M], from U transposed, shape [D, M]."""
        seen, acted = jnp.split(weights / math.sqrt(2), [self.size - self.actions])
        if self.one_hot:
            return _row(seen, observation) + _row(acted, action)
        vector = self._vector(observation)
        if self.moments is not None:
            standard = per(vector - self.moments.mean, jnp.sqrt(self.moments.variance))
            vector = jnp.clip(standard, -_CLIP, _CLIP) / math.sqrt(len(vector))
        return vector @ seen + _row(acted, action)

    def having_seen(self, observations: Array) -> Self:
        """The encoder with a batch of observations, shape [T, B, ...], taken into its moments."""
        if self.moments is None:
            return self
        vectors = jax.vmap(self._vector)(jax.lax.collapse(observations, 0, 2))
        return self.replace(moments=self.moments.update(vectors))

    def checked(self, observation: Any, action: Any = 0) -> tuple[Array, Array, Array]:
        """A caller's observation and action as arrays, and a factor that is NaN if either is
        outside its space, and else 1."""
        observation, action, spaces = jnp.asarray(observation), jnp.asarray(action), self.spaces
        size = 1 if spaces.discrete else spaces.observations
        if observation.size != size:
            raise ValueError(
                f"the policy takes {size} number(s) as an observation, got the shape "
                f"{observation.shape}. Leave out any components that training hid."
            )
        observation = observation.reshape(() if spaces.discrete else size)
        inside = (action >= 0) & (action < spaces.actions)
        if spaces.discrete:
            inside &= (observation >= 0) & (observation < spaces.observations)
        return observation, action, jnp.where(inside, 1.0, jnp.nan)

    def _vector(self, observation: Array) -> Array:
        return (
            _row(jnp.asarray(self.features), observation) if self.spaces.discrete else observation
        )


@jax.custom_jvp
def _row(table: Array, index: Array) -> Array:
    return _gather(table, index)


def _gather(table: Array, index: Array) -> Array:
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


@_row.defjvp
def _row_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Any]) -> tuple[Array, Array]:
    # A gather's gradient is a scatter, which a GPU sums in no fixed order. A product with a
    # one-hot is as quick there, and lets runs repeat exactly.
    def product(table: Array, index: Array) -> Array:
        return jax.nn.one_hot(index, len(table), dtype=table.dtype) @ table

    table, index = primals
    other = product if len(table) <= _MOST_ONE_HOT_ROWS else _gather
    change = jax.lax.platform_dependent(
        tangents[0], cpu=lambda x: _gather(x, index), default=lambda x: other(x, index)
    )
    return _row(table, index), change
