"""The input X_t: an observation and an action, as one vector."""

import functools
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rnac_jax.interfaces import Env, Spaces
from rnac_jax.networks.moments import Moments, per

_CLIP = 10.0  # standard deviations
_MOST_PAIRS = 256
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
        observation, action = observation + 0, action + 0  # NumPy constants break `_rows`
        if self.one_hot:
            return _rows((seen, acted), (observation, action))
        vector = self._vector(observation)
        if self.moments is not None:
            standard = per(vector - self.moments.mean, jnp.sqrt(self.moments.variance))
            vector = jnp.clip(standard, -_CLIP, _CLIP) / math.sqrt(len(vector))
        return vector @ seen + _rows((acted,), (action,))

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
        whole = (action, observation) if spaces.discrete else (action,)
        if not all(jnp.issubdtype(part.dtype, jnp.integer) for part in whole):
            kinds = " and ".join(str(part.dtype) for part in whole)
            raise ValueError(f"actions and discrete observations must be integers, got {kinds}.")
        observation = observation.reshape(() if spaces.discrete else size)
        inside = (action >= 0) & (action < spaces.actions)
        if spaces.discrete:
            inside &= (observation >= 0) & (observation < spaces.observations)
        return observation, action, jnp.where(inside, 1.0, jnp.nan)

    def _vector(self, observation: Array) -> Array:
        return jnp.asarray(self.features)[observation] if self.spaces.discrete else observation


def _gathered(tables: tuple[Array, ...], indices: tuple[Array, ...]) -> Array:
    """The sum of one row from each table."""
    rows = (
        table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
        for table, index in zip(tables, indices, strict=True)
    )
    return functools.reduce(jnp.add, rows)


def _gathered_at_once(tables: tuple[Array, ...], indices: tuple[Array, ...]) -> Array:
    """The same, from a table of all pairs. Its gradient is one scatter, not two."""
    if len(tables) == 1 or len(tables[0]) * len(tables[1]) > _MOST_PAIRS:
        return _gathered(tables, indices)
    pairs = jax.lax.collapse(tables[0][:, None] + tables[1][None], 0, 2)
    return _gathered((pairs,), (indices[0] * len(tables[1]) + indices[1],))


def _multiplied(tables: tuple[Array, ...], indices: tuple[Array, ...]) -> Array:
    """The same, by one-hots. A GPU sums a scatter in no fixed order, so runs would not repeat."""
    if len(tables[0]) > _MOST_ONE_HOT_ROWS:
        return _gathered(tables, indices)
    ones = [jax.nn.one_hot(index, len(table)) for table, index in zip(tables, indices, strict=True)]
    return jnp.concatenate(ones) @ jnp.concatenate(tables)


_rows = jax.custom_jvp(_gathered)


@_rows.defjvp
def _rows_jvp(primals: tuple[Any, Any], tangents: tuple[Any, Any]) -> tuple[Array, Array]:
    change = jax.lax.platform_dependent(
        tangents[0],
        cpu=functools.partial(_gathered_at_once, indices=primals[1]),
        default=functools.partial(_multiplied, indices=primals[1]),
    )
    return _rows(*primals), change
