"""A gated linear recurrent unit: pairs of units that the input turns, fades and writes to.

A pair is one complex number, and

    H_t = (1 - s²) e^{iθ} H_{t-1} + s c,

where the gate s, the angle θ and the value c depend on X_t alone. With a constant gate and angle
it is the LRU of Orvieto et al. (2023), whose variance does not grow with its memory. With θ = 0 it
keeps a value until s opens.
"""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rnac_jax import keys
from rnac_jax.kernels.recurrence import turned
from rnac_jax.networks.cells.protocol import Design, Plain
from rnac_jax.networks.encoder import Encoder
from rnac_jax.networks.weights import Weights

# What a weight is multiplied by, which sets how quickly it learns under one damping. An angle adds
# up over a pair's whole memory, so it moves more slowly. These numbers and those of `mixed_init`
# were chosen on the tuning tasks of docs/results.md.
_INPUT_GAIN, _BIAS_GAIN, _ANGLE_SHARE = 3.0, 1.5, 0.1


class GatedLRU(Plain):
    """A `Cell` whose memory is P real parts, and then P imaginary ones.

    Its drive has blocks of P for s, for θ and for the two parts of c. Its recurrent weights are
    the biases of the first two.
    """

    @classmethod
    def make(cls, key: Array, design: Design, encoder: Encoder) -> tuple[Self, Weights]:
        """An odd width is rounded up."""
        pairs = -(-design.width // 2)
        return cls(2 * pairs), mixed_init(key, pairs, encoder)

    def prepare(self, recurrent: Array, drive: Array) -> Array:
        """(1 - s²) e^{iθ} and then s c, each laid out as the memory is."""
        gate, angle, real, imaginary = jnp.split(_INPUT_GAIN * drive, 4)
        gate_bias, angle_bias = jnp.split(_BIAS_GAIN * recurrent, 2)
        gate = jax.nn.sigmoid(gate_bias + gate)
        cosine, sine = _rotation(_ANGLE_SHARE * (angle_bias + angle))
        kept = 1 - gate**2
        return jnp.concatenate([kept * cosine, kept * sine, gate * real, gate * imaginary])

    def step(self, recurrent: Array, memory: Array, drive: Array) -> Array:
        factor, written = jnp.split(drive, 2)
        return turned(factor, memory) + written


def _rotation(tangent: Array) -> tuple[Array, Array]:
    """cos θ and sin θ for θ = 4 arctan(tangent): a full turn each way, with no trigonometry."""
    scale = 2 / (1 + tangent**2)
    cosine, sine = scale - 1, scale * tangent
    return 2 * cosine**2 - 1, 2 * sine * cosine


class _Pairs(NamedTuple):
    """How some pairs start. Each field is one number for them all, or one for each."""

    gate: Any  # the bias of s, before the sigmoid; always one for each
    action_share: Any  # the size of the action's weights in c and θ, beside the observation's
    gate_spread: Any = 0.0  # of the inputs' weights in s
    angle: Any = 0.0  # θ
    angle_spread: Any = 0.0  # of the inputs' weights in tan(θ / 4)
    opener: Any = -1  # the input that opens s, if any


_VALUE_SPREAD = 0.7
_CLOSED, _OPEN = -7.0, 1.0  # a slot's gate: closed, it keeps 99.9% over 1,000 steps


def mixed_init(key: Array, pairs: int, encoder: Encoder) -> Weights:
    """Several kinds of pairs, since no gradient leads to a memory that the policy does not use."""
    fields = zip(*(np.broadcast_arrays(*kind) for kind in _kinds(pairs, encoder)), strict=True)
    start = _Pairs(*(np.concatenate(field)[None] for field in fields))
    inputs = np.arange(encoder.size)[:, None]
    is_seen = inputs < (encoder.layer or encoder.observation_size)
    sizes = np.where(is_seen, 1, start.action_share)
    gates, angles, *values = keys.normal(key, (4, encoder.size, pairs))
    if encoder.one_hot:  # what all observations share would pile up in a pair that is never shut
        shared = is_seen & (start.opener < 0)
        values = [x - shared * x.mean(0, keepdims=True, where=is_seen) for x in values]
    blocks = (
        gates * start.gate_spread + (inputs == start.opener) * (_OPEN - start.gate) * math.sqrt(2),
        angles * sizes * start.angle_spread / _ANGLE_SHARE,
        *(value * sizes * _VALUE_SPREAD for value in values),
    )
    biases = np.concatenate([start.gate[0], np.tan(start.angle[0] / 4) / _ANGLE_SHARE])
    weights = jnp.pad(jnp.concatenate(blocks, axis=1), ((0, encoder.pairs), (0, 0)))
    return Weights(jnp.asarray(biases / _BIAS_GAIN), weights / _INPUT_GAIN)


def _kinds(pairs: int, encoder: Encoder) -> tuple[_Pairs, ...]:
    """Each symbol gets a slot as far as there is room, and the other kinds share the rest."""
    start = encoder.symbols[:1]
    room = max(1, round(pairs * min(0.8, pairs / 80)))
    openers = np.concatenate([start.repeat(round(pairs / 50)), encoder.symbols])[:room]
    rest = pairs - len(openers)
    wanted = encoder.observation_size * (0.75 if encoder.spaces.continuous_observations else 0.5)
    quick = round(min(max(wanted, 0.15 * rest), rest * np.clip(pairs / 55, 0.3, 0.6)))
    rotating, turning = round(0.75 * (rest - quick)), round(0.15 * (rest - quick))
    angles = np.pi * (np.arange(rotating) + 0.5) / max(rotating, 1)
    shortest = 2 + 0.3 * rotating  # more frequencies tell more steps apart
    return (
        # A slot is shut until its own symbol comes, and then holds what came with it.
        _Pairs(np.full(len(openers), _CLOSED), 0.3, 0.1, opener=openers),
        # A quick pair shows the present input.
        _Pairs(np.full(quick, 2.0), 0.5, 1.0),
        # A leaky pair averages.
        _Pairs(_gates_lasting(2, 200, rest - quick - rotating - turning), 0.1, 0.7),
        # A turning pair is set where an episode starts, and each input turns it by its own angle.
        _Pairs(_gates_lasting(5, 100, turning), 0.1, 0.1, 0.0, 0.2, start[0] if start.size else -1),
        # A rotating pair is one frequency of the recent inputs. Together they are a delay line.
        _Pairs(_gates_lasting(shortest, 4.5 * shortest, rotating), 0.05, angle=angles),
    )


def _gates_lasting(shortest: float, longest: float, count: int) -> np.ndarray:
    """Biases for time scales that are evenly spread in their logarithm, in a scrambled order."""
    shares = (np.arange(count) * (math.sqrt(5) - 1) / 2 + 0.5) % 1
    gates = np.sqrt(-np.expm1(-1 / (shortest * (longest / shortest) ** shares)))
    return np.asarray(np.log(gates / (1 - gates)))
