"""Trajectories, laid out for a critic and an actor."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rnac_jax.actions import actions_first, logarithm, sample_action, total
from rnac_jax.interfaces import Env, Policy
from rnac_jax.networks.recurrent import History
from rnac_jax.rollout import Lanes, Trajectories, rollout, select, start_lanes


class Cut(NamedTuple):
    """Where a time limit cut an episode short, and what would have come next."""

    truncated: Array  # [T, B]
    observation: Array  # the episode's last, [T, B, ...]
    probabilities: Array  # the policy's, having seen it, [T, B, A]


class Batch(NamedTuple):
    """B trajectories of T steps, with T + 1 actions each. Every leaf has B as its second axis."""

    history: History  # [T + 1, B]; the last action is drawn but never played
    probabilities: Array  # [T + 1, B, A]
    reward: Array  # [T, B]
    terminated: Array  # [T, B]
    weight: Array  # of each step in the losses, [T, B]
    cut: Cut | None  # None if the environment has no time limit

    @property
    def starts(self) -> Array:
        """Where an episode starts, shape [T + 1, B]."""
        return self.history.previous_action == self.probabilities.shape[-1]

    @property
    def entropy(self) -> Array:
        """The policy's mean entropy in nats, over every seventh step: enough for a curve."""
        chances = actions_first(self.probabilities[::7])
        return -total(chances * logarithm(chances), axis=0).mean()


class Played(NamedTuple):
    """A batch, and the memories of the policy that played it. B is every leaf's second axis."""

    batch: Batch
    before: Any  # a network's H_{-1}, [1, B, M]
    memories: Any  # at steps 0 to T - 1, [T, B, ...]
    last: Any  # at step T, [1, B, ...]
    at_cut: Any  # after `batch.cut.observation`, [T, B, ...]; None with no time limit


def sample_batch(key: Array, policy: Policy, env: Env, count: int, horizon: int) -> Batch:
    """The paper's data: `count` fresh trajectories of any policy, with step t weighing γ^t."""
    start_key, play_key = jax.random.split(key)
    lanes = start_lanes(start_key, policy, env, count)
    return discounted(play(play_key, policy, env, lanes, horizon)[1].batch, env.discount)


def play(key: Array, policy: Policy, env: Env, lanes: Lanes, horizon: int) -> tuple[Lanes, Played]:
    """Take `horizon` steps, all of weight 1: where the lanes then stand, and what happened."""
    rollout_key, action_key = jax.random.split(key)
    lanes, steps = rollout(rollout_key, policy, env, lanes, horizon)
    chances = jax.vmap(policy.probabilities)(lanes.memory)
    action = jax.vmap(sample_action)(jax.random.uniform(action_key, (len(chances),)), chances)
    history, probabilities = jax.tree.map(
        lambda body, last: jnp.concatenate([body, last[None]]),
        (History(steps.observation, steps.previous_action, steps.action), steps.probabilities),
        (History(lanes.observation, lanes.previous_action, action), chances),
    )
    cut = at_cut = None
    if env.time_limit is not None:
        # Most batches hold no cut, and then any finite numbers will do.
        unused = steps.memory, steps.probabilities
        at_cut, beyond = jax.lax.cond(
            steps.truncated.any(), partial(_after, policy), lambda _: unused, steps
        )
        cut = Cut(steps.truncated, steps.final_observation, beyond)
    weight = jnp.ones_like(steps.reward)
    batch = Batch(history, probabilities, steps.reward, steps.terminated, weight, cut)
    last = jax.tree.map(lambda leaf: leaf[None], lanes.memory)
    return lanes, Played(batch, None, steps.memory, last, at_cut)


def _after(policy: Policy, steps: Trajectories) -> tuple[Any, Array]:
    """The policy's memories and probabilities, had no step restarted its episode."""
    update = jax.vmap(jax.vmap(policy.update))
    memories = update(steps.memory, steps.action, steps.final_observation)
    return memories, jax.vmap(jax.vmap(policy.probabilities))(memories)


def play_on(
    key: Array, network: Any, env: Env, lanes: Lanes, horizon: int, restart: Array | float | None
) -> tuple[Lanes, Played]:
    """`play` with a recurrent network, from waiting lanes to waiting lanes.

    First some lanes restart, as in `restart_some`; all do if `restart` is None.
    """
    restart_key, play_key = jax.random.split(key)
    if restart is None:
        lanes = waiting_lanes(restart_key, env, *lanes.memory.shape)
    else:
        lanes = restart_some(restart_key, env, lanes, horizon, restart)
    before = lanes.memory
    memory = jax.vmap(network.resume)(before, lanes.previous_action, lanes.observation)
    lanes, played = play(play_key, network, env, lanes._replace(memory=memory), horizon)
    hidden = before  # unused where all lanes restart, and then `memories` may need no storing
    if restart is not None:
        hidden = jax.vmap(network.hidden)(played.memories[-1], played.batch.history.action[-2])
    return lanes._replace(memory=hidden), played._replace(before=before[None])


def waiting_lanes(key: Array, env: Env, count: int, width: int) -> Lanes:
    """New episodes as they are kept between iterations: with H_{t-1} in place of a memory.

    The memory follows from H_{t-1} once the weights of the next iteration are known.
    """
    state, observation = jax.vmap(env.reset)(env.noise(key, (count,)))
    no_action = jnp.full(count, env.spaces.actions, jnp.int32)
    return Lanes(state, observation, no_action, jnp.zeros((count, width)))


def restart_some(key: Array, env: Env, lanes: Lanes, horizon: int, rate: Array | float) -> Lanes:
    """Restart waiting lanes so that, on average, each step ends one with chance rate (1 - γ).

    At rate 1 that is how the discount weighs time. Lanes restart at rates from 0 to 3 `rate`,
    so that a few run long enough to find distant rewards.
    """
    chance_key, start_key = jax.random.split(key)
    count, width = lanes.memory.shape
    # The golden ratio spreads the rates evenly over any run of neighbouring lanes.
    rates = 3 * rate * ((0.5 + 0.618034 * jnp.arange(count)) % 1) ** 2
    chosen = jax.random.uniform(chance_key, (count,)) >= env.discount ** (horizon * rates)
    restarted: Lanes = select(chosen, waiting_lanes(start_key, env, count, width), lanes)
    return restarted


def discounted(batch: Batch, discount: Array) -> Batch:
    """The batch with the paper's weights."""
    return batch._replace(weight=discounted_weights(batch, discount)[:-1])


def discounted_weights(batch: Batch, discount: Array) -> Array:
    """γ^t until a trajectory's first episode ends, and then 0, shape [T + 1, B]."""
    times = jnp.arange(len(batch.starts))[:, None]
    ending = jnp.min(jnp.where(batch.starts & (times > 0), times, len(times)), 0, keepdims=True)
    powers = jnp.asarray(discount) ** times.astype(float)
    return jnp.where(times < ending, powers, 0)


def lanes_of(batch: Any, lanes: slice | Array) -> Any:
    """Some of the trajectories of any pytree whose leaves have B as their second axis."""
    return jax.tree.map(lambda leaf: leaf[:, lanes], batch)


def minibatches(batch: Any, count: int) -> Any:
    """Deal the trajectories into `count` equal parts, on a new leading axis.

    If they do not divide evenly, the dealing goes round again from the first.
    """

    def deal(leaf: Array) -> Array:
        lanes = leaf.shape[1]
        if lanes % count:
            leaf = leaf[:, jnp.arange(-(-lanes // count) * count) % lanes]
        return jnp.moveaxis(leaf.reshape(len(leaf), count, -1, *leaf.shape[2:]), 1, 0)

    return jax.tree.map(deal, batch)
