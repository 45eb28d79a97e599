"""A policy's value, to a standard error that is small beside what there is to gain."""

from typing import Any, NamedTuple

import jax
import numpy as np

from rnac_jax.analysis.estimator import estimate, horizon_for
from rnac_jax.envs.catalogue import make_env
from rnac_jax.interfaces import Policy


class Evaluation(NamedTuple):
    value: float
    stderr: float
    episode_return: float | None
    episodes: int


_estimate = jax.jit(estimate, static_argnames=("episodes", "horizon"))


def evaluate(
    policy: Policy,
    env: Any,
    *,
    seed: int = 0,
    episodes: int | None = None,
    discount: float | None = None,
    hide: Any = (),
) -> Evaluation:
    """Estimate a policy's value."""
    env, episodes = make_env(env, discount=discount, hide=hide), episodes or 1024
    horizon = horizon_for(env, 1e-4)
    result = _estimate(jax.random.key(seed), policy, env, episodes=episodes, horizon=horizon)
    value, stderr, episode_return = map(float, result)
    if not np.isfinite(value):
        raise ValueError("the policy's probabilities or the environment's rewards hold NaN.")
    return Evaluation(value, stderr, None if np.isnan(episode_return) else episode_return, episodes)
