"""Trajectories, laid out for the critic and the actor."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rnac_jax.interfaces import Env, Policy
from rnac_jax.networks.recurrent import History
from rnac_jax.rollout import Lanes, rollout, sample_action, start_lanes


class Batch(NamedTuple):
    """B trajectories of T steps, with T + 1 actions each. Every leaf has B as its second axis."""

    history: History  # [T + 1, B]; the last action is drawn but never played
    probabilities: Array  # [T + 1, B, A]
    reward: Array  # [T, B]
    terminated: Array  # [T, B]
    weight: Array  # of each step in the losses, [T, B]


def collect(
    key: Array, policy: Policy, env: Env, lanes: Lanes, horizon: int
) -> tuple[Lanes, Batch]:
    """Play on in `lanes` for `horizon` steps, all of weight 1."""
    rollout_key, action_key = jax.random.split(key)
    lanes, steps = rollout(rollout_key, policy, env, lanes, horizon)
    chances = jax.vmap(policy.probabilities)(lanes.memory)
    action = jax.vmap(sample_action)(jax.random.uniform(action_key, (len(chances),)), chances)
    history, probabilities = jax.tree.map(
        lambda body, last: jnp.concatenate([body, last[None]]),
        (History(steps.observation, steps.previous_action, steps.action), steps.probabilities),
        (History(lanes.observation, lanes.previous_action, action), chances),
    )
    weight = jnp.ones_like(steps.reward)
    return lanes, Batch(
        history, probabilities, steps.reward, steps.terminated | steps.truncated, weight
    )


def discounted(batch: Batch, discount: Array) -> Batch:
    """Weigh step t by γ^t, as the paper does, and drop what follows a trajectory's episode."""
    restarts = batch.history.previous_action[:-1] == batch.probabilities.shape[-1]
    first_episode = jnp.cumsum(restarts.at[0].set(False), axis=0) == 0
    powers = discount ** jnp.arange(len(batch.reward))
    return batch._replace(weight=powers[:, None] * first_episode)


def sample_batch(key: Array, policy: Policy, env: Env, count: int, horizon: int) -> Batch:
    """The paper's data: `count` fresh trajectories of any policy, with step t weighing γ^t."""
    start_key, play_key = jax.random.split(key)
    lanes = start_lanes(start_key, policy, env, count)
    return discounted(collect(play_key, policy, env, lanes, horizon)[1], env.discount)


def minibatches(batch: Any, count: int) -> Any:
    """Deal the trajectories into `count` equal parts, on a new leading axis."""
    return jax.tree.map(
        lambda x: jnp.moveaxis(x.reshape(len(x), count, -1, *x.shape[2:]), 1, 0), batch
    )
