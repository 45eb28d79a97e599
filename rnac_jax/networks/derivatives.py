"""Products with the Jacobian of a network's outputs, over a batch of trajectories."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rnac_jax.actions import actions_first, times
from rnac_jax.indexing import at
from rnac_jax.networks import through_time
from rnac_jax.networks.indrnn import Weights
from rnac_jax.networks.recurrent import History, Network, read_out, unroll
from rnac_jax.networks.through_time import Linearised, Trace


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
    """The same as `autodiff_jacobian`, by `through_time` where the cell is an IndRNN.

    With a finite `most_gain`, each step's ϱ′ W is clipped so that no change is amplified more than
    that along a trajectory.
    """
    if network.cell != "indrnn":
        return autodiff_jacobian(network, trace, probe)
    at_point = Linearised.of(network, trace, most_gain)
    if network.weights.head is not None:
        return _learned_jacobian(at_point, probe)

    def read(weights: Weights, hiddens: Array) -> Array:
        return _probed(network.replace(weights=weights), trace._replace(hiddens=hiddens), probe)

    return _chained(at_point, read)


def taken_jacobian(network: Network, trace: Trace) -> Jacobian:
    """For an IndRNN with the frozen read-out: that of F_t = c · H_t / √m alone, shape [T, B]."""
    at_point = Linearised.of(network, trace, math.inf)
    return _chained(at_point, lambda _, hiddens: network.outputs(hiddens))


def _chained(at_point: Linearised, read: Callable[[Weights, Array], Array]) -> Jacobian:
    """The Jacobian of `read`, a function of the weights and of the hidden states that they give."""
    point = at_point.network.weights, at_point.trace.hiddens
    _, read_change = jax.linearize(read, *point)

    def pull(cotangent: Array) -> Weights:
        direct, felt = jax.linear_transpose(read_change, *point)(cotangent)
        gradient: Weights = jax.tree.map(jnp.add, direct, through_time.pull(at_point, felt))
        return gradient

    return Jacobian(lambda change: read_change(change, through_time.push(at_point, change)), pull)


def _learned_jacobian(at_point: Linearised, probe: Array | None) -> Jacobian:
    """The same for a learned head, by hand."""
    network, hiddens = at_point.network, at_point.trace.hiddens
    assert network.weights.head is not None
    scale, actions = network.width**-0.5, network.weights.head.shape[1]
    matrix = scale * network.weights.head[:-1]
    if probe is not None:
        matrix = jnp.concatenate([matrix, probe], axis=1)

    def push(change: Weights) -> Array:
        assert change.head is not None
        head = jnp.pad(scale * change.head, ((0, 0), (0, matrix.shape[1] - actions)))
        moved = through_time.push(at_point, change)
        outputs: Array = moved @ matrix + hiddens @ head[:-1] + head[None, -1:]
        return outputs

    def pull(cotangent: Array) -> Weights:
        rows = actions_first(cotangent).reshape(-1, *hiddens.shape[:2])
        gradient = through_time.pull_streaming(
            at_point, lambda time: times(at(rows, time, axis=1).T, matrix.T)
        )
        return gradient._replace(head=scale * head_gradient(hiddens, cotangent)[:, :actions])

    return Jacobian(push, pull)


def _probed(network: Network, trace: Trace, probe: Array | None) -> Array:
    outputs = outputs_of(network, trace)
    return outputs if probe is None else jnp.concatenate([outputs, trace.hiddens @ probe], axis=-1)
