"""The beliefs at which a point-based solver works, and how more are chosen."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from rnac_jax.analysis.budget import DENSE, Budget
from rnac_jax.analysis.matrices import Matrices, observe

SAME = 1e-7  # beliefs this close, in squared Hellinger distance, count as one
TILE = 2**18  # how many scores are held at once, to stay in cache


class Points(NamedTuple):
    """N beliefs, the first being the start, and the M that can follow them in one step."""

    beliefs: np.ndarray  # [N, S]
    origin: np.ndarray  # point * A + action, ascending, [M]
    observation: np.ndarray  # [M]
    successors: Any  # P(next state, observation | point, action), sparse, [M, S]
    givers: Any  # P(observation | action, next state), sparse, [A * Y, S]


def look_ahead(model: Matrices, beliefs: np.ndarray, budget: Budget) -> Points:
    """Find what can follow each belief."""
    actions, states = model.reward.shape
    predicted = sparse.csr_array(beliefs) @ _side_by_side(model.transition, states)
    predicted = predicted.reshape(len(beliefs) * actions, states).tocsr()
    rows = np.tile(np.arange(actions) * states, len(beliefs))
    givers = _side_by_side(model.observation, states).T.tocsr()
    points = Points(beliefs, *observe(predicted, rows, model.observation), givers)
    budget.spend(60 * (points.successors.nnz + model.transition.nnz) + 4 * beliefs.size, 400)
    return points


def action_values(model: Matrices, points: Points, worth: np.ndarray) -> np.ndarray:
    """Q at each point [N, A], from each successor's value times its probability [M]."""
    reward = points.beliefs @ model.reward.T
    future = np.bincount(points.origin, worth, reward.size).reshape(reward.shape)
    return np.asarray(reward + model.discount * future)


def best_matches(rows: Any, vectors: np.ndarray, budget: Budget) -> tuple[np.ndarray, np.ndarray]:
    """For each of R rows, sparse or dense, the vector with the largest product, and that product.

    This is most of the solver's work. It runs in float32: a poor match loosens a bound, but
    cannot make it false.
    """
    count, width = rows.shape
    base = vectors.max(axis=0)
    columns = np.ascontiguousarray((vectors - base).T, np.float32)
    entries = count * width * DENSE
    single = rows.astype(np.float32)
    if sparse.issparse(rows) and rows.nnz > 4 * entries:
        single = single.toarray()
    elif sparse.issparse(rows):
        entries = rows.nnz / 4
    match, product, tile = np.empty(count, int), rows @ base, max(64, TILE // len(vectors))
    for first in range(0, count, tile):
        scores = single[first : first + tile] @ columns
        match[first : first + tile] = best = scores.argmax(axis=1)
        product[first : first + tile] += scores[np.arange(len(best)), best]
    budget.spend((entries + count / 6) * len(vectors) + 16 * entries + 3 * vectors.size, 40)
    return match, product


def more_beliefs(
    random: np.random.Generator,
    model: Matrices,
    points: Points,
    guides: tuple[np.ndarray, np.ndarray, np.ndarray],
    count: int,
    budget: Budget,
) -> np.ndarray:
    """Up to `count` new beliefs: some that good play reaches, and some far from all known.

    `guides` are the lower bound's vectors [K, S], their first actions [K], and the upper bound's
    action values [A, S].
    """
    played, weight = _play(random, model, points.beliefs, guides, 4 * count, budget)
    adjacent = _unseen_successors(random, points, 2 * count + 32, budget)
    candidates = np.concatenate([played, adjacent])
    roots = np.sqrt(candidates)
    distance = 1 - (roots @ np.sqrt(points.beliefs).T).max(axis=1)
    new = distance > SAME
    weight = np.concatenate([weight, np.zeros(len(adjacent))])[new]
    candidates, roots, distance = candidates[new], roots[new], distance[new]
    apart = 1 - roots @ roots.T
    chosen: list[int] = []
    while len(chosen) < count and distance.max(initial=0) > SAME:
        far = np.where(distance > SAME, distance, 0)
        likely = weight * np.sqrt(far)
        chosen.append(int(np.argmax(likely if len(chosen) % 4 < 3 and likely.any() else far)))
        distance = np.minimum(distance, apart[chosen[-1]])
    products = 2 * DENSE * (len(new) * points.beliefs.size + len(roots) * roots.size)
    budget.spend(products + 2 * apart.size + 4 * len(roots) * len(chosen), 8 * len(chosen))
    return np.asarray(candidates[chosen])


def _unseen_successors(
    random: np.random.Generator, points: Points, count: int, budget: Budget
) -> np.ndarray:
    """A sample of the distinct beliefs that are one step from the points."""
    probe, total = random.random(points.beliefs.shape[1]), points.successors.sum(axis=1)
    possible = np.flatnonzero(total > 1e-100)
    marks = np.round((points.successors @ probe)[possible] / total[possible], 9)
    marks, first = np.unique(marks, return_index=True)
    unseen = first[~np.isin(marks, np.round(points.beliefs @ probe, 9))]
    rows = possible[random.permutation(unseen)[:count]]
    budget.spend(4 * points.successors.nnz + 100 * len(total), 150)
    return np.asarray(points.successors[rows].toarray() / total[rows, None])


def _play(
    random: np.random.Generator,
    model: Matrices,
    known: np.ndarray,
    guides: tuple[np.ndarray, np.ndarray, np.ndarray],
    count: int,
    budget: Budget,
) -> tuple[np.ndarray, np.ndarray]:
    """About `count` beliefs met in play, and their discounts.

    Half of the lanes follow the lower bound. The others are optimists: they follow the upper
    bound, or peek at the hidden state, and so find rewards that lie many steps away.
    """
    vectors, first_actions, optimistic = guides
    actions, states = model.reward.shape
    depth = int(np.clip(1.5 / (1 - model.discount), 2, max(12, count // 2)))
    lanes = np.arange(max(8, count // depth))
    kind = lanes % 4
    beliefs = known[np.where(lanes % 3 == 2, random.integers(len(known), size=len(lanes)), 0)]
    state = _draw(random, beliefs)
    forward, emitted = (
        _side_by_side(model.transition, states).T.tocsr(),
        model.observation.T.tocsr(),
    )
    met = []
    for _ in range(depth):
        action = first_actions[(beliefs @ vectors.T).argmax(axis=1)]
        action = np.where(kind == 1, (beliefs @ optimistic.T).argmax(axis=1), action)
        action = np.where(kind == 3, optimistic[:, state].argmax(axis=0), action)
        astray = random.random(len(lanes)) < 0.1
        action = np.where(astray, random.integers(actions, size=len(lanes)), action)
        state = _draw(random, model.transition[action * states + state].toarray())
        seen = _draw(random, model.observation[action * states + state].toarray())
        joint = (forward @ beliefs.T).T * emitted[seen].toarray()
        beliefs = joint.reshape(len(lanes), actions, states)[lanes, action]
        beliefs /= beliefs.sum(axis=1, keepdims=True)
        met.append(beliefs)
    step = forward.nnz + 8 * model.reward.size + 2 * DENSE * vectors.size
    budget.spend(depth * len(lanes) * step + 40 * (forward.nnz + emitted.nnz), 150 * depth + 300)
    weight = np.outer(model.discount ** np.arange(depth), np.where(kind % 2, 0.5, 1))
    return np.concatenate(met), weight.ravel()


def _side_by_side(matrix: Any, states: int) -> Any:
    """A table of shape [A * S, X] as one of shape [S, A * X]."""
    entries, (rows, width) = matrix.tocoo(), matrix.shape
    action, state = np.divmod(entries.row, states)
    places = state, action * width + entries.col
    return sparse.csr_array((entries.data, places), (states, rows // states * width))


def _draw(random: np.random.Generator, probabilities: np.ndarray) -> np.ndarray:
    running = probabilities.cumsum(axis=1)
    return np.asarray((running > random.random((len(running), 1)) * running[:, -1:]).argmax(1))
