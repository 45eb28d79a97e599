"""Rec-NAC, the outer loop (Algorithm 1)."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rnac_jax.algorithms.batch import minibatches, sample_batch
from rnac_jax.algorithms.projected_sgd import averaged_projected_sgd
from rnac_jax.algorithms.rec_td import rec_td
from rnac_jax.algorithms.settings import checked, number, size
from rnac_jax.interfaces import Env
from rnac_jax.networks.indrnn import Radii, project
from rnac_jax.networks.recurrent import Network, make_network, replay


class Info(NamedTuple):
    value: Array
    diverged: Array


class State(NamedTuple):
    actor: Network


class RecNAC(struct.PyTreeNode):
    """Recurrent natural actor-critic."""

    width: int = size(32, "Hidden units.", high=4096)
    horizon: int = size(30, "Steps in a trajectory.", high=10_000)
    batch: int = size(64, "The critic's trajectories in an iteration.")
    actor_batch: int = size(32, "The actor's trajectories in an iteration.")
    step_size: float = number(2.0, "The natural step.")
    entropy: float = number(0.0, "The weight of the entropy bonus.")
    critic_step_size: float = number(0.1, "The critic's step size.")
    trace_decay: float = number(0.0, "λ of the critic's returns.", high=1)

    @classmethod
    def paper(cls, **settings: Any) -> Self:
        preset = {"width": 64, "batch": 1000, "actor_batch": 300, "step_size": 5.0}
        return cls(**preset | settings)

    def prepare(self, env: Env, steps: int) -> Self:
        return checked(self)

    @property
    def steps_per_iteration(self) -> int:
        return self.horizon * (self.batch + self.actor_batch)

    def init(self, key: Array, env: Env) -> State:
        return State(make_network(key, env, self.width))

    def step(self, key: Array, state: State, env: Env, progress: Array) -> tuple[State, Info]:
        data_key, critic_key = jax.random.split(key)
        actor, radii = state.actor, Radii(8.0, 100.0)
        batch = sample_batch(data_key, actor, env, self.batch + self.actor_batch, self.horizon)
        value = jnp.sum(batch.weight * batch.reward, axis=0).mean()
        batch = batch._replace(reward=batch.reward / (jnp.abs(batch.reward).max() + 1e-30))
        first = jax.tree.map(lambda x: x[:, : self.batch], batch)
        rest = jax.tree.map(lambda x: x[:, self.batch :], batch)
        critic = make_network(critic_key, env, self.width)
        critic = rec_td(critic, first, env.discount, self.critic_step_size, radii)
        run = jax.vmap(replay, (None, 1), 1)
        q = run(critic, rest.history)[0]
        advantage = q - jnp.sum(rest.probabilities * q, -1, keepdims=True)

        def direction(omega: Any, sample: Any) -> Any:
            part, advantage = sample

            def taken(x: Array) -> Array:
                return jnp.take_along_axis(x, part.history.action[..., None], -1)[:-1, :, 0]

            def chances(weights: Any) -> Array:
                return taken(
                    jax.nn.log_softmax(run(actor.replace(weights=weights), part.history)[0])
                )

            push = jax.linearize(chances, actor.weights)[1]
            pull = jax.linear_transpose(push, omega)
            return pull(2 * part.weight * (taken(advantage) - push(omega)))[0]

        zero = jax.tree.map(jnp.zeros_like, actor.weights)
        samples = minibatches((rest, advantage), self.actor_batch)
        omega = averaged_projected_sgd(
            direction, lambda w: project(w, zero, radii), zero, samples, 0.1
        )
        weights = jax.tree.map(lambda w, d: w + self.step_size * d, actor.weights, omega)
        return State(actor.replace(weights=weights)), Info(
            value, ~jnp.isfinite(weights.input).all()
        )

    def policy(self, state: State, env: Env) -> Network:
        return state.actor
