"""Bounds on the best value that any policy can reach in a tabular model."""

import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from rnac_jax.analysis.belief_points import Points, look_ahead, more_beliefs
from rnac_jax.analysis.budget import Budget
from rnac_jax.analysis.lower_bound import Plans, blind_plans, improve
from rnac_jax.analysis.matrices import Matrices, matrices
from rnac_jax.analysis.upper_bound import fast_informed_bound, sawtooth_bound
from rnac_jax.envs.catalogue import make_env
from rnac_jax.envs.tabular import Tabular

DEFAULT_BUDGET = 5_000_000_000
QUICK_BUDGET = 200_000_000
MOST_POINTS = 2048
MOST_CORNERS = 512


class Bounds(NamedTuple):
    """Discounted values at the start: blind ≤ lower ≤ the optimum ≤ upper."""

    lower: float  # the value of the best plan found
    upper: float
    blind: float  # the best of the constant-action policies and the uniform one

    def score(self, value: float) -> float:
        """0 for the blind value and 1 for the lower bound; NaN if nothing beats being blind."""
        gain = self.lower - self.blind
        return (value - self.blind) / gain if gain > 0 else math.nan


def bounds(env: Any, *, budget: float = DEFAULT_BUDGET, discount: float | None = None) -> Bounds:
    """Bound the optimal value of a tabular model. The bounds are true whatever the budget.

    Args:
        env: A built-in name, a path to a `.pomdp` file or a tabular model.
        budget: Roughly how many array entries the solver may visit. The default takes a few
            seconds at most, and `QUICK_BUDGET` about a tenth of one.
        discount: Replaces the model's.
    """
    if not isinstance(budget, numbers.Real) or not 0 <= float(budget) < math.inf:
        raise ValueError(f"budget must be a size such as {DEFAULT_BUDGET:.0e}, got {budget!r}.")
    return solve(matrices(one_table(env, discount)), budget)


def blind_value(env: Any, *, discount: float | None = None) -> float:
    """The value of the best constant action, or of acting at random if that is better."""
    model = matrices(one_table(env, discount))
    return model.in_model_units(np.max(blind_plans(model).vectors @ model.start))


def one_table(env: Any, discount: float | None = None) -> Tabular:
    """`env` as a single tabular model, or a `ValueError`."""
    model = make_env(env, discount=discount)
    if not isinstance(model, Tabular):
        raise ValueError(
            "exact values and bounds need a tabular model, and this environment has no tables. "
            "Use `evaluate` to estimate a policy's value."
        )
    if np.ndim(model.reward) != 2:
        raise ValueError(f"this is a batch of {len(model.reward)} models. Pass one at a time.")
    return model


def solve(model: Matrices, budget: float) -> Bounds:
    """Grow a set of beliefs and improve plans on it, until the bounds meet or the budget ends."""
    plans = blind_plans(model)
    blind = lower = float(np.max(plans.vectors @ model.start))
    informed = fast_informed_bound(model, Budget(budget / 2))
    ceilings = np.max(informed @ model.start, keepdims=True)  # the upper bound at each point
    work, random = Budget(budget), np.random.default_rng(0)
    states, size = len(model.start), model.transition.nnz + model.observation.nnz
    beliefs, points, count, cornered = model.start[None], None, 16, False

    while count and ceilings[0] - lower > 1e-5 * (lower - blind) + 1e-11 and work.left > 100 * size:
        before = work.left
        if points is not None:
            new = more_beliefs(random, model, points, (*plans, informed), count, work)
            beliefs = np.concatenate([beliefs, new])
        if not cornered and states <= min(max(len(beliefs) / 2, 24), count * 2, MOST_CORNERS):
            # Beliefs that are sure of the state anchor the upper bound's interpolation.
            beliefs, cornered = np.vstack([beliefs, np.eye(states)]), True
        points = look_ahead(model, beliefs, work)
        plans = _settle(model, points, plans, ceilings[0] - blind, work)
        lower = max(lower, float(np.max(plans.vectors @ model.start)))
        spent = before - work.left
        # A round's cost grows as the square of the points, and the last should be completed.
        affordable = len(beliefs) * (math.sqrt(max(work.left, 0) / spent) - 1)
        count = int(min(max(16, len(beliefs) // 2), max(affordable, 4), MOST_POINTS - len(beliefs)))
        count = max(count, 0)
        with work.part(spent / 4 if count else work.left) as part:
            ceilings = sawtooth_bound(model, points, informed, ceilings, part)

    horizon = 1 / (1 - model.discount)
    rounding = 1e-14 * horizon * (abs(model.offset) + model.scale * horizon)
    blind, lower, upper = map(model.in_model_units, (blind, lower, ceilings[0]))
    return Bounds(max(blind, lower - rounding), max(upper, lower) + rounding, blind)


def _settle(model: Matrices, points: Points, plans: Plans, gap: float, work: Budget) -> Plans:
    """Improve the plans until the points gain little, or until it is time for more points."""
    stop, gains = work.left * 0.6, [0.0]
    values = np.max(points.beliefs @ plans.vectors.T, axis=1)
    while work.left > stop:
        plans = improve(model, points, plans, work)
        values, before = np.max(points.beliefs @ plans.vectors.T, axis=1), values
        gains.append(float(np.mean(values - before)))
        if gains[-1] <= max(0.01 * sum(gains), 1e-7 * gap):
            break
    return plans
