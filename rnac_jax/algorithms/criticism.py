"""The critic's half of a Rec-NAC iteration: from trajectories to advantages."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from rnac_jax.algorithms.batch import Played, lanes_of
from rnac_jax.algorithms.linear_critic import least_squares_step, linear_values
from rnac_jax.algorithms.rec_nac_settings import Settings
from rnac_jax.algorithms.rec_td import assess, rec_td, rec_td_with
from rnac_jax.algorithms.returns import Values, expected, taken, td_errors
from rnac_jax.interfaces import Env
from rnac_jax.networks.indrnn import project
from rnac_jax.networks.recurrent import Network, make_network


class NetworkCritic(NamedTuple):
    network: Network
    optimiser: Any  # Adam's moments, or None
    before: Array  # its own H_{t-1} in every lane, [1, B, M]


class Verdict(NamedTuple):
    """What a critic makes of a batch, or at least of its last lanes, which are the actor's."""

    values: Values
    errors: Array  # the λ-returns less the estimates, [T, B]
    head: Array | None = None  # if the estimates are this read-out of the actor's H_t, [M + 1, 1]


def new_network(settings: Settings, key: Array, env: Env) -> Network:
    """An actor or a critic at its initial weights."""
    return make_network(
        key,
        env,
        settings.width,
        readout=settings.readout,
        initialisation=settings.initialisation,
        recurrent_scale=settings.recurrent_scale,
        flags=settings.flags,
        cell=settings.cell,
        activation=settings.activation,
        standardise_inputs=settings.standardise_inputs,
    )


def new_critic(settings: Settings, key: Array, env: Env) -> Array | NetworkCritic:
    """A linear critic's head, or a critic with a network of its own."""
    if settings.critic == "linear":
        outputs = env.spaces.actions if settings.advantage == "critic" else 1
        return jnp.zeros((settings.width + 1, outputs))
    network = new_network(settings, key, env)
    moments = _adam(1.0).init(network.weights) if settings.critic == "adam" else None
    lanes = settings.batch + settings.actor_batch
    return NetworkCritic(network, moments, jnp.zeros((1, lanes, settings.width)))


def criticise_linearly(
    settings: Settings, head: Array, played: Played, discount: Array, whitening: Array
) -> tuple[Array, Verdict]:
    """Judge the batch, and take one least-squares step towards its λ-returns."""
    values = linear_values(head, played)
    errors = td_errors(values, played.batch, discount, settings.trace_decay)
    own, own_errors = lanes_of((played, errors), slice(settings.batch))
    head += settings.critic_step_size * least_squares_step(head, own, own_errors, whitening)
    if not settings.keep_critic:  # a new head has nothing to say before its step
        values = linear_values(head, played)
        errors = td_errors(values, played.batch, discount, settings.trace_decay)
    shared = head.shape[1] == 1 and settings.readout == "learned"
    return head, Verdict(values, errors, head if shared else None)


def criticise_by_rec_td(
    settings: Settings, critic: NetworkCritic, played: Played, discount: Array
) -> tuple[NetworkCritic, Verdict]:
    """Run Rec-TD on the critic's trajectories, and judge the actor's and any that go on."""
    batch, before = lanes_of((played.batch, critic.before), slice(settings.batch))
    shared = {"steps": settings.critic_steps, "trace_decay": settings.trace_decay, "before": before}
    network, moments = critic.network, critic.optimiser
    radii = settings.radii if settings.projection else None
    if settings.critic == "sgd":
        network = rec_td(network, batch, discount, settings.critic_step_size, radii, **shared)
    else:
        optimiser = _adam(settings.critic_step_size)
        network, moments = rec_td_with(optimiser, moments, network, batch, discount, **shared)
        network = network.replace(weights=project(network.weights, critic.network.weights, radii))
    judged = slice(-settings.actor_batch if settings.restart is None else 0, None)
    batch, before = lanes_of((played.batch, critic.before), judged)
    values, trace = assess(network, batch, before)
    errors = td_errors(values, batch, discount, settings.trace_decay)
    before = critic.before.at[:, judged].set(trace.hiddens[-2:-1])
    return NetworkCritic(network, moments, before), Verdict(values, errors)


def advantages(settings: Settings, verdict: Verdict, played: Played) -> Array:
    """Â_t, shape [T, B]: Q̂_t(A_t), or the λ-return in its place, less Σ_a π(a) Q̂_t(a)."""
    outputs, batch = verdict.values.outputs, played.batch
    estimated = taken(outputs, batch.history.action) - expected(outputs, batch.probabilities)
    return estimated[:-1] + (verdict.errors if settings.advantage == "return" else 0)


def _adam(step_size: Array | float) -> Any:
    import optax  # slow to import, and the defaults do without it

    return optax.adam(step_size, b1=0.7, b2=0.99)
