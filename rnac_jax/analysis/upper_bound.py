"""Upper bounds on the optimal value.

Each starts above the optimum and applies a monotone operator that keeps it there, so it is a
bound after any number of steps.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from rnac_jax.analysis.belief_points import Points, action_values, best_matches
from rnac_jax.analysis.budget import DENSE, Budget
from rnac_jax.analysis.matrices import Matrices, entry_rows, observe


class Ceiling(NamedTuple):
    """An upper bound on a set of points."""

    values: np.ndarray  # [N]
    actions: np.ndarray  # the best by this bound, [N]
    nearest: np.ndarray  # the point that stands in for each successor, [M]


def fast_informed_bound(model: Matrices, budget: Budget) -> np.ndarray:
    """Action values Q [A, S] such that max_a b · Q[a] is at least the optimum at every belief b.

    Q(s, a) = r(s, a) + γ Σ_y max_a' Σ_s' P(s', y | s, a) Q(s', a'), from Hauskrecht (2000). A
    budget that cannot pay for that stops at the values of the fully observed model.
    """
    actions, states = model.reward.shape

    def observed(values: np.ndarray) -> np.ndarray:
        return np.asarray(model.transition @ values.max(axis=0))

    ceiling = np.where(model.terminal, model.reward.max(axis=0), np.ones_like(model.reward))
    ceiling /= 1 - model.discount
    with budget.part(budget.left / 3) as part:
        ceiling = _descend(model, ceiling, observed, model.transition.nnz, part)
    action = entry_rows(model.transition) // states
    size = np.diff(model.observation.indptr)[action * states + model.transition.indices].sum()
    if size * (60 + 5 * actions) > budget.left:
        return ceiling

    rows = np.repeat(np.arange(actions) * states, states)
    origin, _, parts = observe(model.transition, rows, model.observation)
    budget.spend(60 * size)

    def informed(values: np.ndarray) -> np.ndarray:
        best = np.maximum.reduce([parts @ row for row in values])
        return np.bincount(origin, best, model.reward.size)

    return _descend(model, ceiling, informed, actions * (size + 2 * len(origin) + 3000), budget)


def _descend(
    model: Matrices,
    values: np.ndarray,
    future: Callable[[np.ndarray], np.ndarray],
    cost: float,
    budget: Budget,
) -> np.ndarray:
    """Value iteration from above, where one call to `future` costs `cost`."""
    ahead = model.discount / (1 - model.discount)
    while True:
        lowered = model.reward + model.discount * future(values).reshape(values.shape)
        change = lowered - values
        # MacQueen's bounds: the fixed point lies within `ahead` times the extreme changes.
        values = np.minimum(values, lowered + ahead * change.max())
        if not budget.spend(cost + 8 * values.size, 12) or np.ptp(change) < 1e-12 * (1 + ahead):
            return np.asarray(values)


def sawtooth_bound(
    model: Matrices, points: Points, informed: np.ndarray, known: np.ndarray, budget: Budget
) -> Ceiling:
    """An upper bound U at each point, from the fast informed bound and those `known` so far.

    The optimum is convex. So where a successor b is c p + rest for a point p, with rest ≥ 0, its
    value is at most c U(p) + U(rest), and U(rest) at most the mix of the values of known states.
    """
    beliefs, successors, actions = points.beliefs, points.successors, len(informed)
    nearest, share = _nearest_part(points, budget)
    rest = successors - sparse.diags_array(share) @ sparse.csr_array(beliefs)[nearest]
    whole, informed_rest = (np.max(part @ informed.T, axis=1) for part in (successors, rest))
    corner_points, corner_states = np.nonzero(beliefs == 1)
    corners, values = informed.max(axis=0), np.max(beliefs @ informed.T, axis=1)
    values[: len(known)] = known
    budget.spend((20 + 2 * actions) * successors.nnz, 400)
    while True:
        corners[corner_states] = values[corner_points]
        split = share * values[nearest] + np.minimum(informed_rest, rest @ corners)
        choices = action_values(model, points, np.minimum(whole, split))
        values, before = np.minimum(values, choices.max(axis=1)), values
        cost = rest.nnz + 10 * len(share) + 2 * DENSE * actions * beliefs.size
        if not budget.spend(cost, 25) or np.max(before - values) < 1e-9:
            return Ceiling(values, choices.argmax(axis=1), nearest)


def _nearest_part(points: Points, budget: Budget) -> tuple[np.ndarray, np.ndarray]:
    """For each successor b, a point p that resembles it and the largest c with c p ≤ b."""
    successors, beliefs = points.successors, points.beliefs
    nearest, _ = best_matches(successors.sqrt(), np.sqrt(beliefs), budget)
    rows, firsts = entry_rows(successors), successors.indptr[:-1]
    theirs = beliefs[nearest[rows], successors.indices]
    ratio = successors.data / np.maximum(theirs, 1e-300)
    within = np.bincount(rows, theirs > 0) == np.count_nonzero(beliefs, axis=1)[nearest]
    return nearest, np.where(within, np.minimum.reduceat(ratio, firsts), 0)
