"""The input X_t: an observation and an action, as one vector."""

import math
from typing import Any

import jax.numpy as jnp
from flax import struct
from jax import Array

from rnac_jax.interfaces import Spaces


class Encoder(struct.PyTreeNode):
    """X = (observation, one-hot action) / √2, so that ‖X‖ ≤ 1 if the observation's norm is.

    A discrete observation is one-hot, or its row of `features`. X itself is never built: a
    one-hot picks a row of U.
    """

    spaces: Spaces = struct.field(pytree_node=False)
    actions: int = struct.field(pytree_node=False)  # A, or A + 1 to allow for "no action yet"
    features: Any = None  # [Y, F]

    @property
    def size(self) -> int:
        """D, the length of X."""
        seen = self.spaces.observations if self.features is None else self.features.shape[-1]
        return int(seen + self.actions)

    def drive(self, weights: Array, observation: Any, action: Any) -> Array:
        """U X for one step, shape [M], from U transposed, shape [D, M]."""
        seen, acted = weights[: -self.actions], weights[-self.actions :]
        if not self.spaces.discrete:
            drive = jnp.ravel(jnp.asarray(observation)) @ seen
        elif self.features is not None:
            drive = jnp.asarray(self.features)[observation] @ seen
        else:
            drive = jnp.asarray(seen)[observation]
        return (drive + jnp.asarray(acted)[action]) / math.sqrt(2)
