"""Rec-NAC, the outer loop (Algorithm 1)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rnac_jax.algorithms import criticism, improvement
from rnac_jax.algorithms.batch import Played, discounted, lanes_of, play_on, waiting_lanes
from rnac_jax.algorithms.criticism import NetworkCritic, Verdict
from rnac_jax.algorithms.linear_critic import second_moments, whitening_of
from rnac_jax.algorithms.rec_nac_settings import Settings
from rnac_jax.algorithms.rec_npg import npg_update
from rnac_jax.algorithms.returns import Units, start_value
from rnac_jax.interfaces import Env
from rnac_jax.networks.indrnn import Weights, project
from rnac_jax.networks.moments import tracked
from rnac_jax.networks.recurrent import Network
from rnac_jax.rollout import Lanes

_MOMENTS_RATE = 0.22


class State(NamedTuple):
    actor: Network
    critic: Any  # as `new_critic` makes it
    lanes: Lanes  # the episodes in progress
    units: Units  # of reward
    iteration: Array
    moments: Array | None  # of the actor's hidden states, [M + 1, M + 1], where they are used
    spread: Array  # of the advantages
    squares: Weights  # of the policy gradient
    centre: Weights | None  # Φ(0), if the actor is projected


class Info(NamedTuple):
    value: Array  # from the trajectories that began an episode
    entropy: Array  # of the policy, in nats a step
    critic_error: Array  # the root mean square of the critic's errors, in units of reward
    diverged: Array


class RecNAC(Settings):
    """Recurrent natural actor-critic. `RecNAC.paper()` follows the paper's update rules.

    For a critic of your own, subclass it and replace `new_critic` and `criticise`.
    """

    def init(self, key: Array, env: Env) -> State:
        actor_key, critic_key, lanes_key = jax.random.split(key, 3)
        actor = criticism.new_network(self, actor_key, env)
        whitens = self.critic == "linear" or (self.solver == "cg" and self.readout == "learned")
        return State(
            actor=actor,
            critic=self.new_critic(critic_key, env),
            lanes=waiting_lanes(lanes_key, env, self.batch + self.actor_batch, self.width),
            units=Units.unknown(),
            iteration=jnp.zeros(()),
            moments=jnp.zeros((self.width + 1, self.width + 1)) if whitens else None,
            spread=jnp.zeros(()),
            squares=jax.tree.map(jnp.zeros_like, actor.weights),
            centre=actor.weights if self.project_actor else None,
        )

    def step(self, key: Array, state: State, env: Env, progress: Array) -> tuple[State, Info]:
        play_key, critic_key = jax.random.split(key)
        lanes, played = play_on(play_key, state.actor, env, state.lanes, self.horizon, self.restart)
        return self.learn(critic_key, state._replace(lanes=lanes), env, played, progress)

    def learn(
        self, key: Array, state: State, env: Env, raw: Played, progress: Array
    ) -> tuple[State, Info]:
        """All of an iteration that follows the drawing of its trajectories."""
        actor, left = state.actor, 1 - progress if self.anneal else jnp.ones(())
        state, played, whitening = self.take_in(state, raw, env.discount)

        critic = state.critic if self.keep_critic else self.new_critic(key, env)
        critic, verdict = self.criticise(critic, actor, played, env.discount, whitening)

        actors = slice(-self.actor_batch, None)  # all the lanes, if it has none of its own
        own, batch, values, errors = lanes_of((played, raw.batch, *verdict[:2]), actors)
        advantages = criticism.advantages(self, Verdict(values, errors), own)
        spread = improvement.spread_of(state.spread, advantages, state.iteration)
        advantages = improvement.shaped(self, advantages, spread, left)
        problem = improvement.pose(self, actor, own, advantages, left)
        probe = None
        if verdict.head is not None and self.solver == "cg":
            problem, probe = improvement.with_critic(self, problem, verdict.head, errors, spread)
        solution = improvement.solve(
            self, actor, problem, state.squares, whitening, state.iteration, probe
        )
        length = improvement.step_length(self, actor, problem, solution, left)
        weights = npg_update(actor, solution.omega, length).weights
        weights = improvement.sharpened(self, weights, progress, state.iteration)
        if state.centre is not None:
            weights = project(weights, state.centre, self.radii)

        encoder = actor.encoder.having_seen(raw.batch.history.observation)
        info = Info(
            value=start_value(batch, values, state.units, env.discount),
            entropy=raw.batch.entropy,
            critic_error=state.units.scale * jnp.sqrt(jnp.mean(verdict.errors**2)),
            diverged=~jnp.isfinite(weights.input.sum() + spread + state.units.scale),
        )
        return state._replace(
            actor=actor.replace(weights=weights, encoder=encoder),
            critic=critic,
            iteration=state.iteration + 1,
            spread=spread,
            squares=solution.squares,
        ), info

    def take_in(
        self, state: State, raw: Played, discount: Array
    ) -> tuple[State, Played, Array | None]:
        """Update the running statistics, and give the batch its units and weights.

        Returns:
            The state, the batch, and the inverse second moments of the hidden states, if needed.
        """
        if self.reward_scaling == "largest":
            units = state.units.largest(raw.batch)
        else:
            units = state.units.standard(raw.batch, discount)
        batch = units.apply(raw.batch, discount)
        if self.weighting == "discounted":
            batch = discounted(batch, discount)
        moments = whitening = None
        if state.moments is not None:
            moments = tracked(state.moments, second_moments(raw), state.iteration, _MOMENTS_RATE)
            whitening = whitening_of(moments)
        return state._replace(units=units, moments=moments), raw._replace(batch=batch), whitening

    def new_critic(self, key: Array, env: Env) -> Any:
        """The critic's first state: any pytree."""
        return criticism.new_critic(self, key, env)

    def criticise(
        self, critic: Any, actor: Network, played: Played, discount: Array, whitening: Any
    ) -> tuple[Any, Verdict]:
        """Learn from a batch, and judge it: the critic's next state, and its verdict."""
        if not isinstance(critic, NetworkCritic):
            return criticism.criticise_linearly(self, critic, played, discount, whitening)
        critic = critic._replace(network=critic.network.replace(encoder=actor.encoder))
        return criticism.criticise_by_rec_td(self, critic, played, discount)

    def policy(self, state: State, env: Env) -> Network:
        return state.actor
