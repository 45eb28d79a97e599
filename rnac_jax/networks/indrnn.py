"""The independently recurrent network of Cayci and Eryilmaz (2025), section 3."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

ACTIVATIONS = {"tanh": jnp.tanh, "sigmoid": jax.nn.sigmoid}  # ϱ

SPREAD_SCALE = 1.35  # the largest first W of `spread_init`, by default
_LEAST = -0.3  # and the smallest
_INPUT_SIZE = 0.47  # of a unit with no memory
_LATCH_INPUT = 0.36  # a latch's inputs, as a share of that
_BY_UNIT = 0.41  # the spread of the sizes' logarithms, between units
_BY_WEIGHT = 0.67  # and within one

_FLAG_RECURRENT = 1.5
_FLAG_INPUT = 2.0  # enough to tip the latch in one step
_FLAG_START = 0.6
_FLAG_NOISE = 0.02


class Weights(NamedTuple):
    """What a network learns: the paper's Θ or Φ, and a head where there is one."""

    recurrent: Array  # the diagonal of W, [M]
    input: Array  # U transposed, so that a one-hot input picks a row, [D, M]
    head: Array | None = None  # the learned read-out, with its bias last, [M + 1, A]


class Radii(NamedTuple):
    """The size of the max-norm ball."""

    recurrent: Array | float  # ρ_w
    input: Array | float  # ρ_u


def symmetric_init(key: Array, width: int, inputs: int, scale: Array | float) -> Weights:
    """Definition 3.1: W = ±α and U ~ N(0, I), with unit i + m/2 a copy of unit i."""
    sign_key, input_key = jax.random.split(key)
    recurrent = scale * jax.random.rademacher(sign_key, (width // 2,), float)
    weights = jax.random.normal(input_key, (inputs, width // 2))
    return Weights(jnp.tile(recurrent, 2), jnp.tile(weights, (1, 2)))


def symmetric_readout(key: Array, width: int) -> Array:
    """Definition 3.1: c = ±1, opposite in twin units, so that the first output is zero."""
    signs = jax.random.rademacher(key, (width // 2,), float)
    return jnp.concatenate([signs, -signs])


def spread_init(key: Array, width: int, inputs: int, scale: Array | float) -> Weights:
    """Units with many time scales: W evenly spaced up to `scale`, and small inputs.

    A tanh unit with W above 1 is a latch, which can hold a cue for ever. Large inputs would erase
    the cue, so the longer a unit's memory, the smaller its inputs. Sizes are log-normal, which
    leaves some units listening to one input alone.
    """
    by_unit, by_weight, plain = jax.random.normal(key, (3, inputs, width))
    recurrent = _LEAST + (scale - _LEAST) * (jnp.arange(width) + 0.5) / width
    sizes = _INPUT_SIZE * _LATCH_INPUT ** jnp.clip(recurrent[None], 0, 1) ** 2
    return Weights(
        recurrent, sizes * jnp.exp(_BY_UNIT * by_unit[:1] + _BY_WEIGHT * by_weight) * plain
    )


def flag_init(key: Array, width: int, inputs: int, observations: int) -> Weights:
    """Latches that each record one event, for as long as the episode lasts.

    One of the first `observations` inputs sets a flag, and for half the flags another clears it.
    The last input, which starts an episode, clears them all. No gradient leads to such a memory
    until the policy uses it, and the policy cannot use it until it is there.
    """
    order_key, clear_key, noise_key = jax.random.split(key, 3)
    order = jax.random.permutation(order_key, observations)
    setting = jax.nn.one_hot(order[jnp.arange(width) % observations], inputs).T
    clearing = jax.random.randint(clear_key, (width,), -observations, observations)
    weights = _FLAG_INPUT * jnp.where(setting == 1, 1, -jax.nn.one_hot(clearing, inputs).T)
    weights = weights.at[-1].add(-_FLAG_START)
    weights += _FLAG_NOISE * jax.random.normal(noise_key, weights.shape)
    return Weights(jnp.full(width, _FLAG_RECURRENT), weights)


def project(weights: Weights, centre: Weights, radii: Radii | None) -> Weights:
    """The max-norm projection of section 3.2. It leaves a learned head alone, and None is no limit.

    Each unit ends with |W[i] - W₀[i]| ≤ ρ_w / √m and ‖U[i] - U₀[i]‖ ≤ ρ_u / √m.
    """
    if radii is None:
        return weights
    root = math.sqrt(len(weights.recurrent))
    reach = radii.recurrent / root
    recurrent = jnp.clip(weights.recurrent, centre.recurrent - reach, centre.recurrent + reach)
    moved = weights.input - centre.input
    distance = jnp.linalg.norm(moved, axis=0, keepdims=True) * root
    shrunk = centre.input + moved * (radii.input / distance)
    return Weights(
        recurrent, jnp.where(distance > radii.input, shrunk, weights.input), weights.head
    )


def cell(activation: str, recurrent: Array, hidden: Array, drive: Array) -> Array:
    """Equation 6: H_t = ϱ(W H_{t-1} + U X_t), given the drive U X_t. All have shape [M]."""
    result: Array = ACTIVATIONS[activation](recurrent * hidden + drive)
    return result


def slope(activation: str, hidden: Array) -> Array:
    """ϱ′ at the point where ϱ gave `hidden`."""
    return 1 - hidden**2 if activation == "tanh" else hidden * (1 - hidden)
