"""A recurrent network with one output for each action: a softmax policy, or a critic's Q."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rnac_jax.interfaces import Env, Spaces
from rnac_jax.networks import indrnn
from rnac_jax.networks.encoder import Encoder
from rnac_jax.networks.indrnn import Weights

HEAD_GAIN = 9.0


class History(NamedTuple):
    """What an agent saw and did along one trajectory. Every field has the leading axis T."""

    observation: Array
    previous_action: Array  # the extra index A at an episode's first step
    action: Array


class Network(struct.PyTreeNode):
    """An IndRNN and its read-out. It is a `Policy`: the softmax of its outputs (equation 15)."""

    weights: Weights
    readout: Array | None  # the frozen c, [M]; None if there is a learned head
    encoder: Encoder
    activation: str = struct.field(pytree_node=False, default="tanh")

    @property
    def spaces(self) -> Spaces:
        return self.encoder.spaces

    @property
    def width(self) -> int:
        return int(self.weights.recurrent.shape[-1])

    def start(self, observation: Any) -> Array:
        return self.resume(jnp.zeros(self.width), self.spaces.actions, observation)

    def probabilities(self, memory: Array) -> Array:
        return jax.nn.softmax(self.outputs(memory))

    def update(self, memory: Array, action: Any, observation: Any) -> Array:
        return self.resume(memory if self.readout is None else memory[action], action, observation)

    def resume(self, hidden: Array, previous_action: Any, observation: Any) -> Array:
        """The memory at step t, from H_{t-1}."""
        hidden = jnp.where(previous_action == self.spaces.actions, 0, hidden)

        def advance(action: Any) -> Array:
            drive = self.encoder.drive(self.weights.input, observation, action)
            return indrnn.cell(self.activation, self.weights.recurrent, hidden, drive)

        if self.readout is None:
            return advance(previous_action)
        return jax.vmap(advance)(jnp.arange(self.spaces.actions))

    def outputs(self, memory: Array) -> Array:
        """F_t for each action (equation 7), shape [A]."""
        if self.weights.head is None:
            return memory @ self.readout / math.sqrt(self.width)
        head = self.weights.head
        return memory @ head[:-1] * (HEAD_GAIN / math.sqrt(self.width)) + head[-1]


def make_network(
    key: Array,
    env: Env,
    width: int,
    *,
    readout: str = "frozen",
    initialisation: str = "symmetric",
    recurrent_scale: Array | float = 0.9,
    activation: str = "tanh",
) -> Network:
    """A new network for `env`, whose outputs are all zero. The defaults are the paper's."""
    weights_key, readout_key = jax.random.split(key)
    actions = env.spaces.actions
    encoder = Encoder(env.spaces, actions + (readout == "learned"), env.features)
    draw = indrnn.symmetric_init if initialisation == "symmetric" else indrnn.spread_init
    weights = draw(weights_key, width, encoder.size, recurrent_scale)
    if readout == "frozen":
        return Network(weights, indrnn.symmetric_readout(readout_key, width), encoder, activation)
    return Network(
        weights._replace(head=jnp.zeros((width + 1, actions))), None, encoder, activation
    )


def replay(network: Network, history: History, before: Array | None = None) -> tuple[Array, Array]:
    """Run a network along one trajectory, from H_{-1} = `before` or else zero.

    Returns:
        Its outputs for every action, shape [T, A], and its hidden states H_t, shape [T, M].
    """
    weights = network.weights
    before = jnp.zeros(network.width) if before is None else before
    keep = (history.previous_action != network.spaces.actions).astype(before.dtype)
    fed = history.previous_action if network.readout is None else history.action
    drives = jax.vmap(partial(network.encoder.drive, weights.input))(history.observation, fed)
    memories = hiddens = indrnn.unroll(network.activation, weights.recurrent, before, drives, keep)
    if network.readout is not None:
        seen = indrnn.previous(before, hiddens, keep), history.previous_action, history.observation
        memories = jax.vmap(network.resume)(*seen)
    return jax.vmap(network.outputs)(memories), hiddens
