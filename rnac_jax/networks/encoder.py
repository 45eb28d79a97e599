"""The input X_t: an observation and an action, as one vector."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from rnac_jax import keys
from rnac_jax.distributions.gaussian import units_of
from rnac_jax.interfaces import Env
from rnac_jax.kernels.products import product
from rnac_jax.networks.modules import apply_module, init_module
from rnac_jax.networks.moments import Moments, safe_divide
from rnac_jax.spaces import Box, Composite, Space, Spaces

_CLIP = 10.0  # standard deviations
_MOST_PAIRS = 256  # rows of a table that has one for each observation and action
_MOST_JOINED = 16  # discrete actions whose one-hot is joined to a vector, and not looked up

Finish = Callable[[Array], Array]


class EncoderWeights(NamedTuple):
    module: Any  # a flax module's, or None
    layer: Array | None  # the dense layer's; the action's row is its bias, [D, M]


class Encoder(struct.PyTreeNode):
    """X = (observation, action) / √2, so that ‖X‖ ≤ 1 if the observation's norm is.

    An integer is one-hot, or its row of `features`. X itself is seldom built: a one-hot picks a
    row of U. A flax module may come first, for the observation, and a dense ReLU layer last.
    """

    spaces: Spaces = struct.field(pytree_node=False)
    # The action is A_{t-1}, and zero at the start. Else it is A_t, as in the paper.
    previous_action: bool = struct.field(pytree_node=False)
    start_input: bool = struct.field(pytree_node=False)  # X ends with a 1 where an episode starts
    features: Any = None  # [Y, F]
    moments: Moments | None = None  # of real-valued observations, if they are standardised
    module: Any = struct.field(pytree_node=False, default=None)
    module_outputs: int = struct.field(pytree_node=False, default=0)
    constants: Any = None  # the module's variables that are not learned
    layer: int = struct.field(pytree_node=False, default=0)  # its width, if there is one

    @classmethod
    def make(
        cls, key: Array, env: Env, *, standardise: bool, **fields: Any
    ) -> tuple[Self, EncoderWeights | None]:
        """An encoder with the static `fields`, and its first weights if it has any."""
        encoder, spaces = cls(env.spaces, features=env.features, **fields), env.spaces
        module_key, layer_key = keys.split(key)
        weights = EncoderWeights(None, None)
        if encoder.module is not None:
            flat = jnp.int32(0) if spaces.discrete else jnp.zeros(spaces.observations)
            given = encoder._for_module(flat)
            output, learned, constants = init_module(module_key, encoder.module, "encoder", given)
            encoder = encoder.replace(module_outputs=output.size, constants=constants)
            weights = weights._replace(module=learned)
        elif standardise and not encoder.one_hot:
            encoder = encoder.replace(moments=Moments.empty(encoder.observation_size))
        if encoder.layer:
            weights = weights._replace(layer=keys.normal(layer_key, (encoder._rows, encoder.layer)))
        return encoder, weights if encoder.module is not None or encoder.layer else None

    @property
    def size(self) -> int:
        """D, the length of X."""
        return self.layer or self._rows

    @property
    def observation_size(self) -> int:
        """How many of the inputs are the observation's."""
        plain = self.spaces.observations if self.features is None else self.features.shape[-1]
        return int(self.module_outputs or plain)

    @property
    def pairs(self) -> int:
        """How many rows the one table has if it is `paired`, and else 0."""
        is_direct = self.paired and not self.layer
        return self.observation_size * self._action_indices if is_direct else 0

    @property
    def symbols(self) -> np.ndarray:
        """The inputs that each mark an event: the start, actions and discrete observations."""
        seen, spaces = self.observation_size, self.spaces
        actions = 0 if spaces.continuous_actions else spaces.action_space.length
        as_given = self.features is None and self.module is None
        observations = seen if as_given and not spaces.continuous_observations else 0
        start = [self._rows - 1] if self.start_input else []
        inputs = [*start, *range(seen, seen + actions), *range(observations)]
        return np.array([] if self.layer else inputs, int)

    def drive(
        self, weights: Any, input: Any, observation: Any, action: Any, first: Any, finish: Finish
    ) -> Array:
        """finish(U X) for one step, from U transposed. After a layer, U's last row is a bias.

        With None for U, X takes its place, scaled to a mean square of 1 as flax's cells expect.
        """
        parts = self._parts(weights, observation, action, first)
        if self.layer:
            hidden = jax.nn.relu(drive_from(self.tables(weights.layer), self._entries(*parts)))
            return finish(hidden if input is None else hidden @ input[:-1] + input[-1])
        if input is None:
            return finish(self._joined(*parts) * math.sqrt(self.size / 2))
        drive = drive_from(self.tables(input, finish), self._entries(*parts))
        return drive if self.paired else finish(drive)

    def tables(self, input: Array, finish: Finish = jnp.asarray) -> tuple[Array, ...]:
        """U / √2 as tables, such that U X is the sum of their `product`s with `entries`.

        If it is `paired`, U X is one row. `finish` is then done for each row, and not each step.
        U may then end with `pairs` more rows, one for each observation and action together.
        """
        input, joint = jnp.split(input / math.sqrt(2), [self._rows])
        if self._as_one_vector:
            return (input,)
        seen, acted = jnp.split(input, [self.observation_size])
        acted = self._by_action(acted) if self.spaces.discrete_actions else acted
        if not self.paired:
            return seen, acted
        rows = jax.lax.collapse(seen[:, None] + acted[None], 0, 2)
        return (jax.vmap(finish)(rows + joint if len(joint) else rows),)

    def entries(self, observation: Any, action: Any, first: Any) -> tuple[Array, ...]:
        """One step's entry in each of the `tables`, for an encoder that has no weights."""
        return self._entries(*self._parts(None, observation, action, first))

    def having_seen(
        self, observations: Any, settled: bool = False, weight: Array | float = 1
    ) -> Self:
        """The encoder with a batch of observations, shape [T, B, ...], taken into its moments.

        If they are `settled`, only those of components that have not varied yet may change.
        """
        if self.moments is None:
            return self
        vectors = jax.vmap(jax.vmap(lambda x: self._vector(self.spaces.flatten(x))))(observations)
        if not settled:
            return self.replace(moments=self.moments.update(vectors, weight))
        old, new = self.moments, Moments.empty(self.observation_size).update(vectors)
        mean, variance = jnp.where(old.variance[None] > 0, jnp.stack(old[:2]), jnp.stack(new[:2]))
        return self.replace(moments=Moments(mean, variance, old.batches))

    def _parts(self, weights: Any, observation: Any, action: Any, first: Any) -> tuple[Array, ...]:
        """The observation and the action, each as a vector or as the index of one."""
        seen = self.spaces.flatten(observation)
        if self.module is not None:
            output = apply_module(
                self.module, weights.module, self.constants, self._for_module(seen)
            )
            seen = jnp.ravel(output).astype(float) / math.sqrt(output.size)
        elif self.moments is not None:
            seen = self._vector(seen) - self.moments.mean
            seen = safe_divide(seen, jnp.sqrt(self.moments.variance))
            seen = jnp.clip(seen, -_CLIP, _CLIP) / math.sqrt(len(seen))
        elif not self.one_hot:
            seen = self._vector(seen)
        if not self.spaces.discrete_actions:
            acted = _action_vector(self.spaces.action_space, action)
            return seen, jnp.append(jnp.where(first, 0, acted), first)
        action, count = jnp.asarray(action).astype(jnp.int32), self.spaces.actions
        if self.previous_action:
            return seen, jnp.where(first, count, action)
        return seen, jnp.where(first & self.start_input, count + action, action)

    def _entries(self, seen: Array, acted: Array) -> tuple[Array, ...]:
        if self._as_one_vector:
            return (self._joined(seen, acted),)
        return (seen * self._action_indices + acted,) if self.paired else (seen, acted)

    def _joined(self, seen: Array, acted: Array) -> Array:
        seen = seen if seen.ndim else jax.nn.one_hot(seen, self.observation_size)
        if not acted.ndim:
            count = self._rows - self.observation_size
            acted = jax.nn.one_hot(acted, self._action_indices)
            acted = acted if len(acted) == count else acted @ self._by_action(jnp.eye(count))
        return jnp.concatenate([seen, acted])

    def _by_action(self, rows: Array) -> Array:
        """A row for each index of an action. If the start is an input beside A_t, there are 2A."""
        if self.previous_action or not self.start_input:
            return rows
        return jnp.concatenate([rows[:-1], rows[:-1] + rows[-1:]])

    def _vector(self, flat: Array) -> Array:
        return jnp.asarray(self.features)[flat] if self.spaces.discrete else flat

    def _for_module(self, flat: Array) -> Any:
        return self.spaces.unflatten(flat) if self.features is None else self._vector(flat)

    @property
    def _rows(self) -> int:
        return self.observation_size + self.spaces.action_space.length + self.start_input

    @property
    def _action_indices(self) -> int:
        count: int = self.spaces.actions
        return count + 1 if self.previous_action else count * (1 + self.start_input)

    @property
    def one_hot(self) -> bool:
        """Whether an observation is one of the inputs, and no vector."""
        return self.spaces.discrete and self.features is None and self.module is None

    @property
    def _as_one_vector(self) -> bool:
        many = self.spaces.discrete_actions and self.spaces.actions > _MOST_JOINED
        return not (self.one_hot or many)

    @property
    def paired(self) -> bool:
        """Whether one table has a row for each pair. Its gradient is one scatter, not two."""
        both = self.one_hot and self.spaces.discrete_actions
        return both and self.observation_size * self._action_indices <= _MOST_PAIRS


def drive_from(tables: tuple[Array, ...], entries: tuple[Array, ...]) -> Array:
    """U X from an encoder's `tables` and one step's `entries`."""
    return functools.reduce(jnp.add, map(product, tables, entries))


def _action_vector(space: Space, action: Any) -> Array:
    """An action as the environment got it, with a norm of at most 1 if it has bounds."""
    if isinstance(space, Composite):
        vectors = [_action_vector(*pair) for pair in space.pairs(action)]
        return jnp.concatenate(vectors) / math.sqrt(len(vectors))
    vector = space.vector(space.clip(action))
    if isinstance(space, Box):
        centre, reach = units_of(space, vector.dtype)
        vector = (vector - centre) / reach
    return vector / math.sqrt(math.prod(space.shape))
