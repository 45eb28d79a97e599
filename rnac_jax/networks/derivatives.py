"""Products with the Jacobian of a network's outputs, over a batch of trajectories.

Because W is diagonal, differentiating equation 6 gives an element-wise linear recurrence,

    dH_t = ϱ′_t (W dH_{t-1} + dW H_{t-1} + dU X_t),

and its transpose is another. Both need only the H_t, which the rollout has already computed.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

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
    # The barrier has the small operand transposed first, which makes the product far quicker.
    rows = jax.lax.optimization_barrier(jax.lax.collapse(cotangent, 0, 2).T)
    weights = rows @ jax.lax.collapse(hiddens, 0, 2)
    return jnp.concatenate([weights, rows.sum(axis=1, keepdims=True)], axis=1).T


def autodiff_jacobian(network: Network, trace: Trace) -> Jacobian:
    """The Jacobian of any cell. H_{-1} counts as a constant."""

    def outputs(weights: Weights) -> Array:
        changed = network.replace(weights=weights)
        return outputs_of(changed, trace_of(changed, trace.history, trace.before))

    _, push = jax.linearize(outputs, network.weights)
    return Jacobian(
        push, lambda cotangent: jax.linear_transpose(push, network.weights)(cotangent)[0]
    )


def jacobian(network: Network, trace: Trace) -> Jacobian:
    """The same as `autodiff_jacobian`, by the recurrences above where the cell is an IndRNN."""
    if network.cell != "indrnn":
        return autodiff_jacobian(network, trace)
    weights, history, hiddens = network.weights, trace.history, trace.hiddens
    keep = (history.previous_action != network.spaces.actions)[..., None]
    slopes = indrnn.slope(network.activation, hiddens)
    earlier = jnp.concatenate([trace.before, hiddens[:-1]])
    carried = keep * weights.recurrent[None, None]

    def read(weights: Weights, hiddens: Array) -> Array:
        return outputs_of(network.replace(weights=weights), trace._replace(hiddens=hiddens))

    def drive(inputs: Array) -> Array:
        drives = jax.vmap(jax.vmap(network.encoder.drive, (None, 0, 0)), (None, 0, 0))
        return drives(inputs, history.observation, network.fed_actions(history))

    def push(change: Weights) -> Array:
        pushes = slopes * (keep * change.recurrent[None, None] * earlier + drive(change.input))
        moved = accumulate(slopes * carried, pushes)
        return jnp.asarray(jax.jvp(read, (weights, hiddens), (change, moved))[1])

    def pull(cotangent: Array) -> Weights:
        direct, felt = jax.vjp(read, weights, hiddens)[1](cotangent)
        if weights.head is not None:
            direct = direct._replace(head=head_gradient(hiddens, cotangent) / network.width**0.5)
        # The last gate is never used, so what rolls into it does not matter.
        gates = slopes * jnp.roll(keep, -1, axis=0) * weights.recurrent[None, None]
        errors = accumulate(gates, slopes * felt, reverse=True)  # by W H_{t-1} + U X_t
        (inputs,) = jax.vjp(drive, weights.input)[1](errors)
        recurrent = keep.ravel().astype(errors.dtype) @ jax.lax.collapse(errors * earlier, 0, 2)
        return Weights(direct.recurrent + recurrent, direct.input + inputs, direct.head)

    return Jacobian(push, pull)
