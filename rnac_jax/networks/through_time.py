"""The derivative of an IndRNN's hidden states by W and U, over a batch of trajectories.

Because W is diagonal, differentiating equation 6 gives an element-wise linear recurrence,

    dH_t = ϱ′_t (W dH_{t-1} + dW H_{t-1} + dU X_t).

Its transpose is another. For a loss whose direct derivative by H_t is u_t,

    e_t = ϱ′_t (W e_{t+1} + u_t),    ∇W = Σ e_t H_{t-1},    ∇U = Σ X_t e_tᵀ.

Both need only the H_t, which the rollout has already computed.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from rnac_jax.indexing import at
from rnac_jax.networks import indrnn
from rnac_jax.networks.encoder import drive_from
from rnac_jax.networks.indrnn import Weights
from rnac_jax.networks.products import plus_outer
from rnac_jax.networks.recurrent import History, Network
from rnac_jax.recurrence import accumulate


class Trace(NamedTuple):
    """A network's pass over B trajectories. Every leaf has B as its second axis."""

    history: History  # [T, B]
    before: Array  # H_{-1}, [1, B, M]
    hiddens: Array  # H_t, [T, B, M]


class Linearised(NamedTuple):
    """What every product with the derivative shares. XLA drops the parts that none of them uses."""

    network: Network
    trace: Trace
    entries: tuple[Array, ...]  # X_t, as the encoder's tables take it, [T, B, ...]
    keep: Array  # 0 where an episode starts, and else 1, [T, B, 1]
    keep_next: Array  # the same at step t + 1
    slopes: Array  # ϱ′_t, [T, B, M]
    gates: Array  # the derivative of H_t by H_{t-1}
    levers: Array  # and by W
    limit: float  # on the size of a gate

    @classmethod
    def of(cls, network: Network, trace: Trace, most_gain: float) -> Self:
        """Gates are clipped so that no trajectory amplifies a change by more than `most_gain`."""
        history, hiddens = trace.history, trace.hiddens
        encode = jax.vmap(jax.vmap(network.encoder.entries))
        keep = (history.previous_action != network.spaces.actions).astype(hiddens.dtype)[..., None]
        slopes, limit = indrnn.slope(network.activation, hiddens), most_gain ** (1 / len(hiddens))
        return cls(
            network=network,
            trace=trace,
            entries=encode(history.observation, network.fed_actions(history)),
            keep=keep,
            keep_next=jnp.roll(keep, -1, axis=0),  # the last step has no e_{t+1} to keep
            slopes=slopes,
            gates=keep * _gates(network, slopes, limit),
            levers=keep * slopes * jnp.concatenate([trace.before, hiddens[:-1]]),
            limit=limit,
        )


def push(at_point: Linearised, change: Weights) -> Array:
    """dH_t for a change of the weights, shape [T, B, M]."""
    pushes = at_point.slopes * _drives(at_point, change.input)
    return accumulate(at_point.gates, pushes + at_point.levers * change.recurrent[None, None])


def pull(at_point: Linearised, felt: Array) -> Weights:
    """∇W and ∇U for u = `felt`, shape [T, B, M].

    This stores every e_t, which takes the fewest kernels. It suits one trajectory at a time.
    """
    network, trace, keep = at_point.network, at_point.trace, at_point.keep[..., 0]
    gates = at_point.keep_next * _gates(network, at_point.slopes, at_point.limit)
    errors = accumulate(gates, at_point.slopes * felt, reverse=True)
    (inputs,) = jax.vjp(partial(_drives, at_point), network.weights.input)[1](errors)
    later = jax.lax.collapse(errors[1:] * trace.hiddens[:-1], 0, 2)
    return Weights(keep[0] @ (errors[0] * trace.before[0]) + keep[1:].ravel() @ later, inputs)


def pull_streaming(at_point: Linearised, felt: Callable[[Array], Array]) -> Weights:
    """The same, where `felt(t)` gives u_t.

    This adds up as it goes, and stores nothing of shape [T, B, M]. It suits a large batch.
    """
    network, (_, before, hiddens) = at_point.network, at_point.trace
    tables, by_weights = jax.vjp(network.encoder.tables, network.weights.input)
    columns = [jnp.moveaxis(entries, 1, -1) for entries in at_point.entries]

    def retreat(count: Array, sums: _Sums) -> _Sums:
        time = len(hiddens) - 1 - count
        slopes = indrnn.slope(network.activation, at(hiddens, time))
        passed = sums.errors * at(at_point.keep_next, time)
        errors = slopes * felt(time) + _gates(network, slopes, at_point.limit) * passed
        earlier = jnp.where(time > 0, at(hiddens, jnp.maximum(time - 1, 0)), before[0])
        return _Sums(
            errors,
            sums.recurrent + errors * at(at_point.keep, time) * earlier,
            tuple(
                plus_outer(table, at(entries, time), errors)
                for table, entries in zip(sums.tables, columns, strict=True)
            ),
        )

    zeros = jax.tree.map(jnp.zeros_like, _Sums(hiddens[0], hiddens[0], tables))
    sums = jax.lax.fori_loop(0, len(hiddens), retreat, zeros)
    # On a CPU this product is quicker than the same sum.
    return Weights(jnp.ones_like(hiddens[0, :, 0]) @ sums.recurrent, *by_weights(sums.tables))


class _Sums(NamedTuple):
    errors: Array  # e_t, [B, M]
    recurrent: Array  # each trajectory's ∇W so far, [B, M]
    tables: tuple[Array, ...]  # the gradient by the encoder's tables so far


def _gates(network: Network, slopes: Array, limit: float) -> Array:
    return jnp.clip(
        slopes * jnp.broadcast_to(network.weights.recurrent, slopes.shape), -limit, limit
    )


def _drives(at_point: Linearised, inputs: Array) -> Array:
    """U X_t for any U, shape [T, B, M]."""
    drive = partial(drive_from, at_point.network.encoder.tables(inputs))
    return jax.vmap(jax.vmap(drive))(at_point.entries)
