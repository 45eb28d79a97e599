"""The independently recurrent network of Cayci and Eryilmaz (2025), section 3."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

ACTIVATIONS = {"tanh": jnp.tanh, "sigmoid": jax.nn.sigmoid}  # ϱ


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

    A tanh unit with W above 1 is a latch, which can hold a cue for ever. Large inputs would
    saturate it and erase the cue.
    """
    size_key, input_key = jax.random.split(key)
    sizes = 0.08 * 5 ** jax.random.uniform(size_key, (1, width))
    recurrent = scale * (jnp.arange(width) + 0.5) / width
    return Weights(recurrent, sizes * jax.random.normal(input_key, (inputs, width)))


def project(weights: Weights, centre: Weights, radii: Radii) -> Weights:
    """The max-norm projection of section 3.2. It leaves a learned head alone.

    Each unit ends with |W[i] - W₀[i]| ≤ ρ_w / √m and ‖U[i] - U₀[i]‖ ≤ ρ_u / √m.
    """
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


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def unroll(activation: str, recurrent: Array, before: Array, drives: Array, keep: Array) -> Array:
    """Run equation 6 along one trajectory.

    Args:
        activation: "tanh" or "sigmoid".
        recurrent: The diagonal of W, shape [M].
        before: H_{-1}, shape [M].
        drives: U X_t, shape [T, M].
        keep: 0 where an episode starts, which resets H_{t-1} to zero, and else 1, shape [T].

    Returns:
        H_t, shape [T, M].
    """

    def advance(hidden: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        hidden = cell(activation, recurrent, step[1] * hidden, step[0])
        return hidden, hidden

    return jax.lax.scan(advance, before, (drives, keep))[1]


def previous(before: Array, hiddens: Array, keep: Array) -> Array:
    """The H_{t-1} that each step saw, shape [T, M]."""
    return keep[:, None] * jnp.concatenate([before[None], hiddens[:-1]])


@unroll.defjvp
def _unroll_jvp(
    activation: str, primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    recurrent, before, _, keep = primals
    hiddens = unroll(activation, *primals)
    slopes = 1 - hiddens**2 if activation == "tanh" else hiddens * (1 - hiddens)
    gates = slopes * recurrent[None] * keep[:, None]
    pushes = slopes * (tangents[0][None] * previous(before, hiddens, keep) + tangents[2])

    def advance(change: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        change = step[0] * change + step[1]
        return change, change

    return hiddens, jax.lax.scan(advance, tangents[1], (gates, pushes))[1]
