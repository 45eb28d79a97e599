"""Playing a policy in many copies of an environment."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rnac_jax.actions import sample_action
from rnac_jax.interfaces import Env, Policy


class Lanes(NamedTuple):
    """B episodes in progress, each about to act. Every leaf has the leading axis B."""

    state: Any  # the environment's
    observation: Array
    previous_action: Array  # the extra index A at an episode's first step
    memory: Any  # the policy's, having seen `observation`


class Trajectories(NamedTuple):
    """T steps of B lanes. Every leaf has the leading axes [T, B].

    When an episode ends, the next one follows in the same lane.
    """

    observation: Array
    previous_action: Array  # the extra index A at an episode's first step
    memory: Any  # having seen `observation`
    probabilities: Array  # what `action` was drawn from, [T, B, A]
    action: Array
    reward: Array
    terminated: Array
    truncated: Array
    final_observation: Array  # what `action` led to, before any restart


def start_lanes(key: Array, policy: Policy, env: Env, count: int) -> Lanes:
    """Start `count` episodes."""
    state, observation = jax.vmap(env.reset)(env.noise(key, (count,)))
    no_action = jnp.full(count, env.spaces.actions, jnp.int32)
    return Lanes(state, observation, no_action, jax.vmap(policy.start)(observation))


def rollout(
    key: Array, policy: Policy, env: Env, lanes: Lanes, length: int
) -> tuple[Lanes, Trajectories]:
    """Take `length` steps in every lane: where the lanes then stand, and what happened."""
    action_key, env_key = jax.random.split(key)
    shape = (length, len(lanes.previous_action))
    draws = jax.random.uniform(action_key, shape), env.noise(env_key, shape)
    return jax.lax.scan(jax.vmap(partial(_act, policy, env)), lanes, draws)


def select(condition: Array, chosen: Any, otherwise: Any) -> Any:
    """`jnp.where` on pytrees, with `condition` matching the leading axes of every leaf."""

    def where(first: Array, second: Array) -> Array:
        return jnp.where(
            jnp.expand_dims(condition, range(condition.ndim, first.ndim)), first, second
        )

    return jax.tree.map(where, chosen, otherwise)


def _act(
    policy: Policy, env: Env, lane: Lanes, draws: tuple[Array, Array]
) -> tuple[Lanes, Trajectories]:
    uniform, noise = draws
    probabilities = policy.probabilities(lane.memory)
    action = sample_action(uniform, probabilities)
    outcome = env.step(noise, lane.state, action)
    ended = outcome.terminated | outcome.truncated
    previous_action = jnp.where(ended, env.spaces.actions, action)
    if hasattr(policy, "advance"):  # `start` and `update` in one, at half the cost
        memory = policy.advance(lane.memory, previous_action, outcome.observation)
    else:
        carried = policy.update(lane.memory, action, outcome.observation)
        memory = select(ended, policy.start(outcome.observation), carried)
    record = Trajectories(
        lane.observation,
        lane.previous_action,
        lane.memory,
        probabilities,
        action,
        outcome.reward,
        outcome.terminated,
        outcome.truncated,
        outcome.final_observation,
    )
    return Lanes(outcome.state, outcome.observation, previous_action, memory), record
