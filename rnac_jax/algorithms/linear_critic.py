"""A TD critic that is a linear read-out of the actor's own IndRNN, fitted by least squares.

It needs no pass of its own through the recurrence, so it costs a small part of Rec-TD.
"""

import jax
import jax.numpy as jnp
from jax import Array

from rnac_jax.algorithms.batch import Played
from rnac_jax.algorithms.returns import Values, taken
from rnac_jax.networks.derivatives import head_gradient
from rnac_jax.networks.moments import per

_SAMPLES = 256  # steps that go into one iteration's second moments
_MOST_FOR_ELIMINATION = 129  # rows
_RIDGE = 0.04  # for directions that the data leaves out


def linear_values(head: Array, played: Played) -> Values:
    """The estimates of `head`, shape [M + 1, K], whose last row is a bias."""
    steps, last, at_cut = jax.tree.map(
        lambda memories: _read(head, memories), (played.memories, played.last, played.at_cut)
    )
    return Values(jnp.concatenate([steps, last]), at_cut)


def least_squares_step(head: Array, played: Played, errors: Array, whitening: Array) -> Array:
    """The change of `head` that best fits the TD errors, shape [T, B]."""
    batch, outputs = played.batch, head.shape[1]
    chosen = jax.nn.one_hot(batch.history.action[:-1], outputs) if outputs > 1 else 1
    shares = (batch.weight * errors / batch.weight.sum())[..., None] * chosen
    gradient = head_gradient(_features(played.memories), shares)
    change = jnp.matmul(whitening, gradient, precision="highest")
    # The moments come from a sample and lag the policy, so stop where the errors are least.
    moved = taken(_read(change, played.memories), batch.history.action[:-1])
    best = per(jnp.vdot(gradient, change), jnp.sum(batch.weight * moved**2) / batch.weight.sum())
    return change * jnp.minimum(1, best)


def second_moments(played: Played) -> Array:
    """E (H, 1)(H, 1)ᵀ over a sample of the steps, shape [M + 1, M + 1]."""
    lanes = -(-_SAMPLES // len(played.memories))
    sample = jax.lax.collapse(_features(played.memories[:, :lanes]), 0, 2)
    sample = jnp.pad(sample, ((0, 0), (0, 1)), constant_values=1)
    rows = jax.lax.optimization_barrier(sample.T)  # as in `head_gradient`
    return jnp.matmul(rows, sample, precision="highest") / len(sample)


def whitening_of(moments: Array) -> Array:
    """The inverse of the second moments, which turns a head's gradient into its least squares."""
    matrix = moments + _RIDGE * jnp.eye(len(moments))
    if len(matrix) > _MOST_FOR_ELIMINATION:
        return jnp.asarray(jnp.linalg.inv(matrix))
    # LAPACK's threads spin on a matrix this small, which takes the cores from a sweep's other runs.
    return jnp.asarray(jax.lax.fori_loop(0, len(matrix), _eliminate, matrix))


def _eliminate(index: Array, matrix: Array) -> Array:
    """One step of Gauss-Jordan inversion in place. A positive definite matrix needs no pivoting."""
    here = jnp.arange(len(matrix)) == index
    row = jnp.where(here, 1, matrix[index]) / matrix[index, index]
    others = jnp.where(here[None], 0, matrix) - jnp.outer(matrix[:, index], row)
    return jnp.where(here[:, None], row[None], others)


def _read(head: Array, memories: Array) -> Array:
    return _features(memories) @ head[:-1] + head[None, -1:]


def _features(memories: Array) -> Array:
    """H_t, shape [T, B, M]; under the frozen read-out, its mean over the candidate actions."""
    return memories if memories.ndim == 3 else memories.mean(axis=2)
