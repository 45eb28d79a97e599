"""Products with the Jacobian of a network's outputs, over a batch of trajectories.

Because W is diagonal, differentiating equation 6 gives an element-wise linear recurrence,

    dH_t = ϱ′_t (W dH_{t-1} + dW H_{t-1} + dU X_t),

and its transpose is another. Both need only the H_t, which the rollout has already computed.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rnac_jax.actions import actions_first, times
from rnac_jax.networks import indrnn
from rnac_jax.networks.indrnn import Weights
from rnac_jax.networks.recurrent import History, Network, read_out, unroll
from rnac_jax.recurrence import accumulate


class Trace(NamedTuple):
    """A network's pass over B trajectories. Every leaf has B as its second axis."""

    history: History  # [T, B]
    before: Array  # H_{-1}, [1, B, M]
    hiddens: Array  # H_t, [T, B, M]


class Jacobian(NamedTuple):
    """The derivative J of the outputs, shape [T, B, A], by the weights."""

    push: Callable[[Weights], Array]  # v to J v
    pull: Callable[[Array], Weights]  # u to Jᵀ u


def trace_of(network: Network, history: History, before: Array) -> Trace:
    """Run a network over a batch, from H_{-1} = `before`, shape [1, B, M]."""
    return Trace(history, before, jax.vmap(unroll, (None, 1, 0), 1)(network, history, before[0]))


def outputs_of(network: Network, trace: Trace) -> Array:
    """The outputs for every action, shape [T, B, A]."""
    if network.readout is None:  # the same, with no transposes
        return jax.vmap(jax.vmap(network.outputs))(trace.hiddens)
    read = jax.vmap(read_out, (None, 1, 0, 1), 1)
    return read(network, trace.history, trace.before[0], trace.hiddens)


def head_gradient(hiddens: Array, cotangent: Array) -> Array:
    """Σ (H, 1) uᵀ over steps, shape [M + 1, K], for u of shape [T, B, K]."""
    rows = actions_first(cotangent)
    weights = rows @ jax.lax.collapse(hiddens, 0, 2)
    return jnp.concatenate([weights, rows.sum(axis=1, keepdims=True)], axis=1).T


def autodiff_jacobian(network: Network, trace: Trace, probe: Array | None = None) -> Jacobian:
    """The Jacobian of any cell. H_{-1} counts as a constant.

    A `probe`, shape [M, K], is a fixed read-out of H_t, which adds K outputs after the actions'.
    """

    def outputs(weights: Weights) -> Array:
        changed = network.replace(weights=weights)
        return _probed(changed, trace_of(changed, trace.history, trace.before), probe)

    _, push = jax.linearize(outputs, network.weights)
    transposed = jax.linear_transpose(push, network.weights)
    return Jacobian(push, lambda cotangent: transposed(cotangent)[0])


def jacobian(
    network: Network, trace: Trace, probe: Array | None = None, most_gain: float = math.inf
) -> Jacobian:
    """The same as `autodiff_jacobian`, by the recurrences above where the cell is an IndRNN.

    With a finite `most_gain`, each step's ϱ′ W is clipped so that no change is amplified more than
    that along a trajectory.
    """
    if network.cell != "indrnn":
        return autodiff_jacobian(network, trace, probe)
    readout = _frozen_readout if network.weights.head is None else _learned_readout
    return _through_time(network, trace, readout(network, trace, probe), most_gain)


def taken_jacobian(network: Network, trace: Trace) -> Jacobian:
    """For an IndRNN with the frozen read-out: that of F_t = c · H_t / √m alone, shape [T, B]."""
    _, push = jax.linearize(lambda _, h: network.outputs(h), network.weights, trace.hiddens)
    pull = jax.linear_transpose(push, network.weights, trace.hiddens)
    return _through_time(network, trace, _Readout(push, pull), math.inf)


def _through_time(network: Network, trace: Trace, read: "_Readout", most_gain: float) -> Jacobian:
    weights, history, hiddens = network.weights, trace.history, trace.hiddens
    keep = (history.previous_action != network.spaces.actions).astype(hiddens.dtype)
    slopes = indrnn.slope(network.activation, hiddens)
    gates = slopes * keep[..., None] * weights.recurrent[None, None]
    levers = slopes * keep[..., None] * jnp.concatenate([trace.before, hiddens[:-1]])
    # The last one is never used, so what rolls into it does not matter.
    gates_back = slopes * jnp.roll(keep, -1, axis=0)[..., None] * weights.recurrent[None, None]
    limit = most_gain ** (1 / len(hiddens))
    gates, gates_back = jnp.clip(gates, -limit, limit), jnp.clip(gates_back, -limit, limit)

    def drive(inputs: Array) -> Array:
        drives = jax.vmap(jax.vmap(network.encoder.drive, (None, 0, 0)), (None, 0, 0))
        return drives(inputs, history.observation, network.fed_actions(history))

    def push(change: Weights) -> Array:
        pushes = levers * change.recurrent[None, None] + slopes * drive(change.input)
        return read.push(change, accumulate(gates, pushes))

    def pull(cotangent: Array) -> Weights:
        direct, felt = read.pull(cotangent)
        errors = accumulate(gates_back, slopes * felt, reverse=True)  # by W H_{t-1} + U X_t
        (inputs,) = jax.vjp(drive, weights.input)[1](errors)
        later = jax.lax.collapse(errors[1:] * hiddens[:-1], 0, 2)
        recurrent = keep[0] @ (errors[0] * trace.before[0]) + keep[1:].ravel() @ later
        return Weights(direct.recurrent + recurrent, direct.input + inputs, direct.head)

    return Jacobian(push, pull)


class _Readout(NamedTuple):
    """The derivative of the outputs by the weights and by the hidden states."""

    push: Callable[[Weights, Array], Array]
    pull: Callable[[Array], tuple[Weights, Array]]


def _frozen_readout(network: Network, trace: Trace, probe: Array | None) -> _Readout:
    def read(weights: Weights, hiddens: Array) -> Array:
        return _probed(network.replace(weights=weights), trace._replace(hiddens=hiddens), probe)

    _, push = jax.linearize(read, network.weights, trace.hiddens)
    return _Readout(push, jax.linear_transpose(push, network.weights, trace.hiddens))


def _learned_readout(network: Network, trace: Trace, probe: Array | None) -> _Readout:
    assert network.weights.head is not None
    scale, actions = network.width**-0.5, network.weights.head.shape[1]
    matrix = scale * network.weights.head[:-1]
    if probe is not None:
        matrix = jnp.concatenate([matrix, probe], axis=1)

    def push(change: Weights, moved: Array) -> Array:
        assert change.head is not None
        head = jnp.pad(scale * change.head, ((0, 0), (0, matrix.shape[1] - actions)))
        outputs: Array = moved @ matrix + trace.hiddens @ head[:-1] + head[None, -1:]
        return outputs

    def pull(cotangent: Array) -> tuple[Weights, Array]:
        head = scale * head_gradient(trace.hiddens, cotangent)[:, :actions]
        zero = jax.tree.map(jnp.zeros_like, network.weights)
        return zero._replace(head=head), times(cotangent, matrix.T)

    return _Readout(push, pull)


def _probed(network: Network, trace: Trace, probe: Array | None) -> Array:
    outputs = outputs_of(network, trace)
    return outputs if probe is None else jnp.concatenate([outputs, trace.hiddens @ probe], axis=-1)
