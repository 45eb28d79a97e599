"""A lower bound on the optimal value, by point-based policy iteration.

Each vector is the value, state by state, of a plan that can really be played. So b · α is a lower
bound at every belief b, after any number of backups.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from rnac_jax.analysis.belief_points import Points, action_values, best_matches
from rnac_jax.analysis.budget import CALL, DENSE, Budget
from rnac_jax.analysis.matrices import Matrices, chain_value, entry_rows
from rnac_jax.analysis.upper_bound import Ceiling

DIRECT_LIMIT = 2048  # the most values of a sparse controller that are solved for by LU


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
    Running that for many steps costs no more than a second backup, and does the work of many.
    """
    before = budget.left
    actions, links = _backup(model, points, plans, budget)
    nodes, node_of_point = np.unique(np.column_stack([actions, links]), axis=0, return_inverse=True)
    actions, links = nodes[:, 0], nodes[:, 1:]
    once = _Step.of(model, actions, links, len(plans.vectors), budget)(plans.vectors)
    heirs = node_of_point[_homes(points, plans, budget)]
    with budget.part(before - budget.left) as part:
        step = _Step.of(model, actions, heirs[links], len(nodes), part)
        looped = step.repeat(once, model.discount, part)
    return _prune(points, [Plans(looped, actions), Plans(once, actions), plans], budget)


def imitate(
    model: Matrices, points: Points, plans: Plans, ceiling: Ceiling, budget: Budget
) -> Plans:
    """Add the plans that act as the upper bound would, moving from point to point.

    Where the points are all the beliefs that can occur these are optimal, however distant the
    rewards. Backups would carry the news of them only one step at a time.
    """
    anywhere = np.zeros((len(points.beliefs), model.observation.shape[1]), int)
    links = _link(model, points, ceiling.actions, ceiling.nearest, anywhere)
    first = plans.vectors[best_matches(points.beliefs, plans.vectors, budget)[0]]
    step = _Step.of(model, ceiling.actions, links, len(links), budget)
    looped = Plans(step.repeat(first, model.discount, budget), ceiling.actions)
    return _prune(points, [plans, looped], budget)


def recentre(model: Matrices, points: Points, plans: Plans, budget: Budget) -> np.ndarray:
    """Move each point to the mean of the beliefs that reach its plan in play, shape [N, S].

    In a noisy model a plan has to serve many beliefs. Backing it up at their mean, in place of
    at one sample of them, about halves what that loses. This is a step of Lloyd's algorithm.
    """
    actions, links = _backup(model, points, plans, budget)
    step = _Step.of(model, actions, _homes(points, plans, budget)[links], len(links), budget)
    entering = np.zeros_like(points.beliefs)
    mass = entering
    entering[0] = model.start
    for _ in range(30):
        mass = entering + step.forward(mass)
        budget.spend(step.cost, 50)
    total = mass.sum(axis=1, keepdims=True)
    total[0] = 0  # the start stays where it is
    return np.asarray(np.divide(mass, total, out=points.beliefs.copy(), where=total > 1e-30))


def _homes(points: Points, plans: Plans, budget: Budget) -> np.ndarray:
    """For each plan, the point where it is best, or nearest to that, shape [K]."""
    values = points.beliefs @ plans.vectors.T
    budget.spend(values.size * (4 + points.beliefs.shape[1] * DENSE), 20)
    return np.asarray(np.argmax(values - values.max(axis=1, keepdims=True), axis=0))


def _backup(
    model: Matrices, points: Points, plans: Plans, budget: Budget
) -> tuple[np.ndarray, np.ndarray]:
    """Each point's best action [N], and the plan to follow after each observation [N, Y]."""
    match, worth = best_matches(points.successors, plans.vectors, budget)
    best = action_values(model, points, worth).argmax(axis=1)
    # Other beliefs will use these plans too, so an observation that cannot occur at the point
    # leads to the plan that suits the states which give it.
    usual = best_matches(points.givers, plans.vectors, budget)[0].reshape(len(model.reward), -1)
    budget.spend(20 * len(match) + 100 * usual[best].size, 60)
    return best, _link(model, points, best, match, usual[best])


def _link(
    model: Matrices, points: Points, actions: np.ndarray, targets: np.ndarray, links: np.ndarray
) -> np.ndarray:
    """Fill `links` [N, Y] with the `targets` [M] of the successors that `actions` [N] lead to."""
    point, action = np.divmod(points.origin, len(model.reward))
    taken = action == actions[point]
    links[point[taken], points.observation[taken]] = targets[taken]
    return links


def _prune(points: Points, sets: list[Plans], budget: Budget) -> Plans:
    vectors, actions = (np.concatenate(part) for part in zip(*sets, strict=True))
    kept = np.unique(best_matches(points.beliefs, vectors, budget)[0])
    return Plans(vectors[kept], actions[kept])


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

    @property
    def cost(self) -> int:
        return int(self.seen.nnz + self.moved.nnz + 2 * self.reward.size + 6 * CALL)

    def forward(self, mass: np.ndarray) -> np.ndarray:
        """Where the discounted probability of each plan and state goes next, shape [N, S]."""
        return np.asarray(mass.ravel() @ self.moved @ self.seen).reshape(mass.shape)

    def repeat(self, vectors: np.ndarray, discount: float, budget: Budget) -> np.ndarray:
        """The value of following the links while the budget lasts, and then `vectors`."""
        thin = self.seen.nnz + self.moved.nnz < 6 * vectors.size
        if discount > 0.97 and vectors.size <= DIRECT_LIMIT and thin:
            return self._fixed_point(budget)
        ahead = discount / (1 - discount)
        while True:
            for _ in range(4):
                vectors, before = self(vectors), vectors
            change = vectors - before
            if not budget.spend(4 * self.cost) or np.ptp(change) * ahead < 1e-7:
                # If every entry rose, following the links for ever gains at least this much.
                return np.asarray(vectors + ahead * max(change.min(), 0))

    def _fixed_point(self, budget: Budget) -> np.ndarray:
        """The value of following the links for ever."""
        from scipy.sparse.linalg import splu

        system = sparse.eye_array(self.reward.size) - self.moved @ self.seen
        factors = splu(system.tocsc())
        budget.spend(
            1000 * self.reward.size + factors.nnz * (40 + factors.nnz / system.shape[0] / 4), 300
        )
        return np.asarray(factors.solve(self.reward.ravel()).reshape(self.reward.shape))
