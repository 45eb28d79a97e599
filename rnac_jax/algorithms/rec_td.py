"""Rec-TD, the critic with a network of its own (Algorithm 2). It evaluates any policy."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from rnac_jax.algorithms.batch import Batch, minibatches
from rnac_jax.algorithms.projected_sgd import averaged_projected_sgd
from rnac_jax.algorithms.returns import Values, td_errors
from rnac_jax.networks.derivatives import jacobian, outputs_of, taken_jacobian, trace_of
from rnac_jax.networks.indrnn import Radii, Weights, project
from rnac_jax.networks.recurrent import Network
from rnac_jax.networks.through_time import Trace


def assess(critic: Network, batch: Batch, before: Array | None = None) -> tuple[Values, Trace]:
    """A critic's estimates along a batch, from H_{-1} = `before`, shape [1, B, M], or zero."""
    trace = trace_of(critic, batch.history, _or_zero(before, critic, batch))
    at_cut = None
    if batch.cut is not None:
        action, observation = batch.history.action[:-1], batch.cut.observation
        final = jax.vmap(jax.vmap(critic.resume))(trace.hiddens[:-1], action, observation)
        at_cut = jax.vmap(jax.vmap(critic.outputs))(final)
    return Values(outputs_of(critic, trace), at_cut), trace


def semi_gradient(
    critic: Network,
    batch: Batch,
    discount: Array,
    trace_decay: Array | float = 0.0,
    before: Array | None = None,
) -> Weights:
    """g = Σ_t γ^t δ_t ∇F_t, averaged over the batch: the direction to move the critic in.

    The γ^t are `batch.weight`. ∇F_t runs back through all earlier steps, and nothing flows through
    F_{t+1}. A `trace_decay` above 0 departs from the paper: δ_t becomes the λ-return's error.
    """
    values, trace = assess(critic, batch, before)
    # With the frozen read-out F_t follows from H_t, and the other actions' states are not needed.
    direct = critic.readout is not None and critic.cell == "indrnn"
    if direct:
        values = values._replace(outputs=critic.outputs(trace.hiddens)[..., None])
    errors = batch.weight * td_errors(values, batch, discount, trace_decay) / batch.weight.shape[1]
    errors = jnp.pad(errors, ((0, 1), (0, 0)))[..., None]
    if direct:
        return taken_jacobian(critic, trace).pull(errors[..., 0])
    chosen = jax.nn.one_hot(batch.history.action, values.outputs.shape[-1], dtype=errors.dtype)
    return jacobian(critic, trace).pull(errors * chosen)


def rec_td(
    critic: Network,
    batch: Batch,
    discount: Array,
    step_size: Array | float,
    radii: Radii | None,
    *,
    steps: int | None = None,
    trace_decay: Array | float = 0.0,
    before: Array | None = None,
) -> Network:
    """Algorithm 2: Θ ← Proj[Θ + η g] for each trajectory in turn, and then the mean iterate.

    Args:
        critic: Θ(0), the centre of the projection.
        batch: K_td trajectories of the policy to evaluate, as from `sample_batch`.
        discount: γ.
        step_size: η_td.
        radii: ρ, or None for no projection.
        steps: Take this many steps, on equal parts of the batch, and not one a trajectory.
        trace_decay: λ.
        before: H_{-1}, shape [1, B, M], if the trajectories are already under way.
    """

    def direction(weights: Weights, part: tuple[Batch, Array]) -> Weights:
        moved = critic.replace(weights=weights)
        return semi_gradient(moved, part[0], discount, trace_decay, part[1])

    weights = averaged_projected_sgd(
        direction,
        lambda weights: project(weights, critic.weights, radii),
        critic.weights,
        minibatches((batch, _or_zero(before, critic, batch)), steps or batch.weight.shape[1]),
        step_size,
    )
    return critic.replace(weights=weights)


def rec_td_with(
    optimiser: Any,
    optimiser_state: Any,
    critic: Network,
    batch: Batch,
    discount: Array,
    *,
    steps: int,
    trace_decay: Array | float = 0.0,
    before: Array | None = None,
) -> tuple[Network, Any]:
    """Rec-TD with an optax optimiser: the last of `steps` iterates, and the optimiser's state."""

    def advance(carry: tuple[Network, Any], part: tuple[Batch, Array]) -> tuple[Any, None]:
        critic, state = carry
        ascent = semi_gradient(critic, part[0], discount, trace_decay, part[1])
        updates, state = optimiser.update(jax.tree.map(jnp.negative, ascent), state, critic.weights)
        return (critic.replace(weights=jax.tree.map(jnp.add, critic.weights, updates)), state), None

    parts = minibatches((batch, _or_zero(before, critic, batch)), steps)
    fitted: tuple[Network, Any] = jax.lax.scan(advance, (critic, optimiser_state), parts)[0]
    return fitted


def _or_zero(before: Array | None, critic: Network, batch: Batch) -> Array:
    return jnp.zeros((1, batch.weight.shape[1], critic.width)) if before is None else before
