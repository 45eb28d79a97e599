"""One recurrent network for every learner: an encoder, a cell and a head."""

from functools import partial
from typing import Any, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rnac_jax.distributions import playing
from rnac_jax.distributions.categorical import Categorical
from rnac_jax.distributions.product import family
from rnac_jax.distributions.protocol import Distribution
from rnac_jax.networks.cells.protocol import Cell
from rnac_jax.networks.encoder import Encoder
from rnac_jax.networks.heads import FrozenHead, gated
from rnac_jax.networks.weights import Weights
from rnac_jax.spaces import Spaces, split_mask


class History(NamedTuple):
    """What an agent saw and did along one trajectory. Every leaf has the leading axis T."""

    observation: Any
    previous_action: Any  # of no meaning where `first` is true
    action: Any  # as it was drawn, before any clipping to its bounds
    first: Array  # whether the step begins an episode

    @classmethod
    def of(cls, observation: Any, action: Any) -> Self:
        """One episode from its start."""
        previous = jax.tree.map(lambda leaf: jnp.roll(leaf, 1, axis=0), action)
        return cls(observation, previous, action, jnp.arange(len(jax.tree.leaves(action)[0])) == 0)


class Masked(NamedTuple):
    """A policy's memory where observations have a mask."""

    memory: Any
    mask: Any


class Network(struct.PyTreeNode):
    """A `Policy` whose outputs set a distribution over actions (eq. 15), or a critic's estimates.

    With a learned head the input is (Y_t, A_{t-1}), and the policy's memory is the cell's. With
    the paper's frozen head it is (Y_t, A_t), so the policy holds one for each candidate action.
    """

    weights: Weights
    encoder: Encoder
    cell: Cell
    head: Any

    @property
    def spaces(self) -> Spaces:
        return self.encoder.spaces

    @property
    def width(self) -> int:
        return self.cell.width

    @property
    def feature_size(self) -> int:
        """F, the length of `features`."""
        layer = self.weights.head_layer
        return self.width + (0 if layer is None else int(layer.shape[-2]))

    @property
    def frozen(self) -> bool:
        """Whether it has the paper's read-out."""
        return isinstance(self.head, FrozenHead)

    def start(self, observation: Any) -> Any:
        """The memory after an episode's first observation."""
        action = self.spaces.action_space.example()
        memory = self.resume(self.cell.blank(), action, observation, True)
        return _nan_unless(self.spaces.contains(observation), memory)

    def update(self, memory: Any, action: Any, observation: Any) -> Any:
        """The memory after taking `action` and seeing `observation`."""
        valid = self.spaces.contains(observation) & self.spaces.allows(action)
        return _nan_unless(valid, self.advance(memory, action, observation, False))

    def distribution(self, memory: Any) -> Distribution:
        """What it plays, in any action space."""
        space, mask = self.spaces.action_space, memory.mask if isinstance(memory, Masked) else None
        return family(space).of(space, self.outputs(memory), mask)

    def probabilities(self, memory: Any) -> Array:
        """What it plays if actions are discrete, shape [A]."""
        distribution = self.distribution(memory)
        if not isinstance(distribution, Categorical):
            raise ValueError(
                f"probabilities are for discrete actions, and these are {self.spaces.actions}. "
                "Use act(key, memory) or distribution(memory)."
            )
        return distribution.probabilities

    def act(self, key: Array, memory: Any) -> Any:
        """Draw an action, as the environment takes it."""
        return playing.act(self, key, memory)

    def outputs(self, memory: Any) -> Array:
        """Shape [K]: for discrete actions, F_t of each."""
        outputs: Array = self.head.outputs(self.weights.head, self._read(memory))
        return outputs

    def features(self, memory: Any) -> Array:
        """What the head reads, shape [F]: H_t, and then any gated units.

        With the frozen head it is the mean of H_t over the candidate actions.
        """
        return self._read(memory).mean(axis=0) if self.frozen else self._read(memory)

    def advance(self, memory: Any, action: Any, observation: Any, first: Any) -> Any:
        """`update` without its checks, or `start` where `first` is true."""
        return self.resume(self.carried(memory, action), action, observation, first)

    def carried(self, memory: Any, action: Any) -> Any:
        """The cell's memory, once `action` is taken."""
        memory = _unmasked(memory)
        return jax.tree.map(lambda leaf: leaf[action], memory) if self.frozen else memory

    def resume(self, before: Any, previous_action: Any, observation: Any, first: Any) -> Any:
        """The policy's memory at step t, from the cell's at step t - 1."""

        def fed(action: Any) -> Any:
            return self.recur(before, self.drive(observation, action, first), first)

        if self.frozen:
            memory = jax.vmap(fed)(jnp.arange(self.spaces.actions))
        else:
            memory = fed(previous_action)
        mask = split_mask(observation)[1]
        return memory if mask is None else Masked(memory, jax.tree.map(jnp.asarray, mask))

    def fed_actions(self, history: History) -> Any:
        """The action that is part of each step's input."""
        return history.action if self.frozen else history.previous_action

    def drive(self, observation: Any, action: Any, first: Any) -> Array:
        """U X_t, as the cell prepares it."""
        weights, finish = self.weights, partial(self.cell.prepare, self.weights.recurrent)
        given = observation, action, first
        return self.encoder.drive(weights.encoder, weights.input, *given, finish)

    def recur(self, before: Any, drive: Array, first: Any) -> Any:
        """The cell's memory at step t, from that at step t - 1 unless an episode starts."""
        before = jax.tree.map(
            lambda new, old: jnp.where(first, new, old), self.cell.blank(), before
        )
        return self.cell.step(self.weights.recurrent, before, drive)

    def blank(self, *shape: int) -> Any:
        """The cell's memory before an episode, with the leading axes `shape`."""
        return jax.tree.map(lambda x: jnp.broadcast_to(x, shape + x.shape), self.cell.blank())

    def _read(self, memory: Any) -> Array:
        hidden = (jax.vmap(self.cell.output) if self.frozen else self.cell.output)(
            _unmasked(memory)
        )
        layer = self.weights.head_layer
        return hidden if layer is None else jnp.concatenate([hidden, gated(layer, hidden)])


def unroll(network: Network, history: History, before: Any) -> Any:
    """The cell's memories along one trajectory, with the leading axis T."""
    # The drives do not depend on the memory, so they are found outside the scan. But rows of a
    # table are looked up inside it, or XLA would work out the row anew for each step.
    is_looked_up = network.encoder.pairs > 0

    def advance(memory: Any, step: tuple[Any, Array]) -> tuple[Any, Any]:
        given, first = step
        memory = network.recur(memory, network.drive(*given) if is_looked_up else given, first)
        return memory, memory

    inputs = history.observation, network.fed_actions(history), history.first
    steps = inputs if is_looked_up else jax.vmap(network.drive)(*inputs)
    return jax.lax.scan(advance, before, (steps, history.first))[1]


def read_out(network: Network, history: History, before: Any, memories: Any) -> Array:
    """The outputs along one trajectory, shape [T, K], given the cell's memories."""
    if network.frozen:
        earlier = jax.tree.map(lambda x, y: jnp.concatenate([x[None], y[:-1]]), before, memories)
        inputs = history.previous_action, history.observation, history.first
        memories = jax.vmap(network.resume)(earlier, *inputs)
    return jax.vmap(network.outputs)(memories)


def replay(network: Network, history: History, before: Any = None) -> tuple[Array, Array]:
    """Run a network along one trajectory, from the cell's memory `before`, or else a blank one.

    Returns:
        Its outputs, shape [T, K], and its hidden states H_t, shape [T, M].
    """
    chex.assert_rank(history.first, 1)
    chex.assert_tree_shape_prefix(history, history.first.shape)
    before = network.blank() if before is None else before
    chex.assert_trees_all_equal_shapes(before, network.blank())
    memories = unroll(network, history, before)
    return read_out(network, history, before, memories), jax.vmap(network.cell.output)(memories)


def _unmasked(memory: Any) -> Any:
    return memory.memory if isinstance(memory, Masked) else memory


def _nan_unless(valid: Array, memory: Any) -> Any:
    """No index is checked on the device, so input from outside its space must spoil the memory."""

    def spoilt(leaf: Array) -> Array:
        return jnp.where(valid, leaf, jnp.nan) if jnp.issubdtype(leaf.dtype, jnp.inexact) else leaf

    return jax.tree.map(spoilt, memory)
