"""The gated recurrent unit of Cho et al. (2014): PPO's usual cell, and the IndRNN's rival."""

import jax
import jax.numpy as jnp
from jax import Array

from rnac_jax.networks.indrnn import Weights


def init(key: Array, width: int, inputs: int, spread: float) -> Weights:
    """Recurrent weights [M, 3M], and input weights [D, 3M] of the given spread."""
    recurrent_key, input_key = jax.random.split(key)
    recurrent = jax.random.normal(recurrent_key, (width, 3 * width)) / width**0.5
    return Weights(recurrent, spread * jax.random.normal(input_key, (inputs, 3 * width)))


def cell(recurrent: Array, hidden: Array, drive: Array) -> Array:
    """The next hidden state, [..., M], given the input's drive on the three gates, [..., 3M]."""
    driven, echoed = jnp.split(drive, 3, axis=-1), jnp.split(hidden @ recurrent, 3, axis=-1)
    reset = jax.nn.sigmoid(driven[0] + echoed[0])
    hold = jax.nn.sigmoid(driven[1] + echoed[1])
    return hold * hidden + (1 - hold) * jnp.tanh(driven[2] + reset * echoed[2])
