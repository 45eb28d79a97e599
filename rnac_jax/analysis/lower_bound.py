"""A lower bound on the optimal value, by point-based policy iteration.

Each vector is the value, state by state, of a plan that can really be played. So b · α is a lower
bound at every belief b, after any number of backups.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from rnac_jax.analysis.belief_points import Points, best_matches
from rnac_jax.analysis.budget import Budget
from rnac_jax.analysis.matrices import Matrices, chain_value, entry_rows


class Plans(NamedTuple):
    """K conditional plans."""

    vectors: np.ndarray  # α, the value of each from each state, [K, S]
    actions: np.ndarray  # what each does first, [K]


def blind_plans(model: Matrices) -> Plans:
    """Repeating each action for ever, and then acting uniformly at random."""
    actions, states = model.reward.shape
    mixtures = np.vstack([np.eye(actions), np.full(actions, 1 / actions)])
    chains = (model.under(np.outer(mixture, np.ones(states))) for mixture in mixtures)
    vectors = [chain_value(chain, reward, model.discount) for chain, reward in chains]
    return Plans(np.array(vectors), mixtures.argmax(axis=1))


def improve(model: Matrices, points: Points, plans: Plans, budget: Budget) -> Plans:
    """Back up every point, and keep the plans that are best at some point.

    The backed-up plans are also joined into a controller, in which each leads on to the others.
    Running that controller for many steps costs less than a second backup, and does the work of
    many.
    """
    before = budget.left
    actions, links = _backup(model, points, plans, budget)
    nodes, node_of_point = np.unique(np.column_stack([actions, links]), axis=0, return_inverse=True)
    actions, links = nodes[:, 0], nodes[:, 1:]
    once = _Step.of(model, actions, links, len(plans.vectors), budget)(plans.vectors)

    held, _ = best_matches(points.beliefs, plans.vectors, budget)
    heir = len(nodes) + np.arange(len(plans.vectors))  # a plan that no point holds stays itself
    heir[held[::-1]] = node_of_point[::-1]
    step = _Step.of(model, actions, heir[links], len(nodes) + len(plans.vectors), budget)
    looped = np.concatenate([once, plans.vectors])
    cost = step.seen.nnz + step.moved.nnz + 2 * once.size
    with budget.part(min(before - budget.left, budget.left)) as part:
        for _ in range(int(3 / (1 - model.discount))):
            looped[: len(nodes)] = step(looped)
            if not part.spend(cost, 8):
                break

    vectors = np.concatenate([looped[: len(nodes)], once, plans.vectors])
    kept = np.unique(best_matches(points.beliefs, vectors, budget)[0])
    return Plans(vectors[kept], np.concatenate([actions, actions, plans.actions])[kept])


def _backup(
    model: Matrices, points: Points, plans: Plans, budget: Budget
) -> tuple[np.ndarray, np.ndarray]:
    """Each point's best action [N], and the plan to follow after each observation [N, Y]."""
    count, (actions, states) = len(points.beliefs), model.reward.shape
    match, worth = best_matches(points.successors, plans.vectors, budget)
    future = np.bincount(points.origin, worth, count * actions).reshape(count, actions)
    best = (points.beliefs @ model.reward.T + model.discount * future).argmax(axis=1)

    # Other beliefs will use these plans too, so an observation that cannot occur at the point
    # leads to the plan that suits the states which give it.
    links = np.empty((count, model.observation.shape[1]), int)
    for action in np.unique(best):
        givers = model.observation[action * states : (action + 1) * states].T.tocsr()
        links[best == action] = best_matches(givers, plans.vectors, budget)[0]
    point, action = np.divmod(points.origin, actions)
    taken = action == best[point]
    links[point[taken], points.observation[taken]] = match[taken]
    budget.spend(20 * len(match) + 100 * links.size, 300)
    return best, links


class _Step(NamedTuple):
    """α'(s) = r(s, a) + γ Σ P(s' | s, a) P(y | a, s') α[link(y)](s'), for each of N new plans."""

    reward: np.ndarray  # [N, S]
    moved: sparse.csr_array  # [N * S, N * S], times γ
    seen: sparse.csr_array  # [N * S, K * S]

    @classmethod
    def of(
        cls, model: Matrices, actions: np.ndarray, links: np.ndarray, plans: int, budget: Budget
    ) -> "_Step":
        states = len(model.start)
        rows = np.add.outer(actions * states, np.arange(states)).ravel()
        moved, seen = model.transition[rows], model.observation[rows]
        columns = moved.indices + entry_rows(moved) // states * states
        moved = sparse.csr_array(
            (model.discount * moved.data, columns, moved.indptr), (len(rows), len(rows))
        )
        node, state = np.divmod(entry_rows(seen), states)
        columns = links[node, seen.indices] * states + state
        seen = sparse.csr_array((seen.data, columns, seen.indptr), (len(rows), plans * states))
        budget.spend(15 * (moved.nnz + seen.nnz), 150)
        return cls(model.reward[actions], moved, seen)

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        future = self.moved @ (self.seen @ vectors.ravel())
        return np.asarray(self.reward + future.reshape(self.reward.shape))
