"""Rec-NAC, the outer loop (Algorithm 1)."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from rnac_jax import keys
from rnac_jax.algorithms.info import Info, info_of
from rnac_jax.algorithms.rec_nac.advantages import ADVANTAGES
from rnac_jax.algorithms.rec_nac.credit import Credit
from rnac_jax.algorithms.rec_nac.parts import Hints, Schedule, Verdict
from rnac_jax.algorithms.rec_nac.preprocessing import Statistics
from rnac_jax.algorithms.rec_nac.rec_npg import npg_update, pose
from rnac_jax.algorithms.rec_nac.settings import Settings
from rnac_jax.data.batch import lanes_of
from rnac_jax.data.collector import CollectorState, Experience
from rnac_jax.interfaces import Env
from rnac_jax.networks.network import Network
from rnac_jax.networks.weights import Weights, project

_CRITIC_ALONE = 8  # iterations of a warm start, after which a new linear critic has settled


class State(NamedTuple):
    actor: Network
    collector: CollectorState  # the episodes in progress
    statistics: Statistics
    critic: Any
    credit: Credit | None  # if it is adaptive
    spread: Array  # exploration's state
    solver: Any
    centre: Weights | None  # Φ(0), if the actor is projected
    iteration: Array


class RecNAC(Settings):
    """Recurrent natural actor-critic. `RecNAC.paper()` follows the paper's update rules.

    For a critic of your own, give a `Critic` as `critic`. If it has numbers to sweep, subclass
    this, with a field for each, and replace `new_critic` and `criticise`.
    """

    def init(self, key: Array, env: Env) -> State:
        actor_key, critic_key = keys.split(key)
        actor, parts = self.new_network(actor_key, env), self.parts
        return State(
            actor=actor,
            collector=self.collector.init(actor, env),
            statistics=parts.preprocessing.init(actor),
            critic=self.new_critic(critic_key, env),
            credit=Credit.unknown(actor.feature_size) if self.adaptive_credit else None,
            spread=jnp.zeros(()),
            solver=parts.solver.init(actor),
            centre=actor.weights if self.project_actor else None,
            iteration=jnp.zeros(()),
        )

    def warm_start(self, state: State, policy: Network, env: Env) -> State:
        """The first state, with `policy` as the actor."""
        return state._replace(actor=policy, centre=policy.weights if self.project_actor else None)

    def step(self, key: Array, state: State, env: Env, progress: Array) -> tuple[State, Info]:
        """One pass of Algorithm 1. The policy is fixed during it, so all its data comes first."""
        collect_key, learn_key = keys.split(key)
        collector, experience = self.collector.collect(
            collect_key, state.collector, state.actor, env
        )
        return self.learn(learn_key, state._replace(collector=collector), env, experience, progress)

    def learn(
        self, key: Array, state: State, env: Env, experience: Experience, progress: Array
    ) -> tuple[State, Info]:
        """Fit the critic, solve the compatible least squares, and take the natural step."""
        actor, parts = state.actor, self.parts
        schedule = Schedule(state.iteration, progress, 1 - progress * jnp.asarray(self.anneal))
        statistics, experience, whitening = parts.preprocessing.apply(
            state.statistics, experience, env, state.iteration
        )

        # The critic.
        critic = state.critic if self.keep_critic else self.new_critic(key, env)
        critic, verdict = self.criticise(critic, actor, experience, env.discount, whitening)

        # The compatible least squares, on the actor's own trajectories.
        lanes = slice(-self.actor_lanes, None)
        own, verdict = lanes_of(experience, lanes), verdict.of_lanes(lanes)
        problem = pose(own.trace(actor), own.batch, ADVANTAGES[self.advantage](verdict, own.batch))
        credit, advantages = state.credit, problem.advantages
        if credit is not None:
            credit, advantages = credit.assign(problem, own, env.discount, whitening, schedule)
            schedule = schedule._replace(boldness=credit.boldness)
        spread, problem = parts.exploration.shape(state.spread, problem, advantages, schedule)
        hints = Hints(state.iteration, statistics.moments, whitening, verdict, spread)
        solver, solution = parts.solver.solve(state.solver, actor, problem, hints)

        # The natural step.
        step_size = parts.step_rule.length(actor, problem, solution, schedule)
        step_size *= schedule.iteration >= _CRITIC_ALONE * self.warm_started
        actor = parts.exploration.sharpen(npg_update(actor, solution.omega, step_size), schedule)
        # The scaling of inputs settles with the steps, which could not make up for its drift.
        seen = experience.batch.history.observation
        actor = actor.replace(
            weights=project(actor.weights, state.centre, self.radii, actor.width),
            encoder=actor.encoder.having_seen(seen, self.warm_started, schedule.remaining**2),
        )

        earned, rewards = state.collector.earned, statistics.rewards
        info = info_of(earned, rewards, own.batch, verdict.values, verdict.errors, actor.weights)
        learned = statistics, critic, credit, spread, solver
        return State(actor, state.collector, *learned, state.centre, state.iteration + 1), info

    def new_critic(self, key: Array, env: Env) -> Any:
        """The critic's first state: any pytree."""
        new_network = partial(self.new_network, env=env)
        return self.parts.critic.init(key, env, new_network, self.collector.count)

    def criticise(
        self, critic: Any, actor: Network, played: Experience, discount: Array, whitening: Any
    ) -> tuple[Any, Verdict]:
        """Learn from a batch, and judge it: the critic's next state, and its verdict."""
        return self.parts.critic.fit(critic, actor, played, discount, whitening)

    def policy(self, state: State, env: Env) -> Network:
        return state.actor
