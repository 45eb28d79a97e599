"""Rec-TD, the critic (Algorithm 2)."""

import jax
import jax.numpy as jnp
from jax import Array

from rnac_jax.algorithms.batch import Batch, minibatches
from rnac_jax.algorithms.projected_sgd import averaged_projected_sgd
from rnac_jax.networks.indrnn import Radii, Weights, project
from rnac_jax.networks.recurrent import Network, replay


def semi_gradient(critic: Network, batch: Batch, discount: Array) -> Weights:
    """g = Σ_t γ^t δ_t ∇F_t, averaged over the batch."""

    def surrogate(weights: Weights) -> Array:
        q, _ = jax.vmap(replay, (None, 1), 1)(critic.replace(weights=weights), batch.history)
        taken = jnp.take_along_axis(q, batch.history.action[..., None], -1)[..., 0]
        errors = batch.reward + discount * ~batch.terminated * taken[1:] - taken[:-1]
        return jnp.sum(jax.lax.stop_gradient(batch.weight * errors) * taken[:-1]) / q.shape[1]

    gradient: Weights = jax.grad(surrogate)(critic.weights)
    return gradient


def rec_td(
    critic: Network, batch: Batch, discount: Array, step_size: Array | float, radii: Radii
) -> Network:
    """Algorithm 2: one projected step for each trajectory, then the mean of the iterates."""
    weights = averaged_projected_sgd(
        lambda weights, part: semi_gradient(critic.replace(weights=weights), part, discount),
        lambda weights: project(weights, critic.weights, radii),
        critic.weights,
        minibatches(batch, batch.reward.shape[1]),
        step_size,
    )
    return critic.replace(weights=weights)
