"""The actor's half of a Rec-NAC iteration: from advantages to the next policy."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rnac_jax.actions import logarithm, total
from rnac_jax.algorithms import rec_npg
from rnac_jax.algorithms.batch import Played, lanes_of
from rnac_jax.algorithms.rec_nac_settings import Settings
from rnac_jax.algorithms.rec_npg import Problem
from rnac_jax.networks.derivatives import trace_of
from rnac_jax.networks.indrnn import Weights
from rnac_jax.networks.moments import per, tracked
from rnac_jax.networks.recurrent import Network
from rnac_jax.networks.through_time import Trace

# Each exploration term is multiplied by this power of the share of the run that is left.
_ENTROPY_POWER = 2.0
_BARRIER_POWER = 2.8
_OPTIMISM_POWER = 2.5

_SPREAD_RATE = 0.084  # how fast the running spread of the advantages forgets
_LEAST_SPREAD = 1e-4  # in units of value; below this, advantages are rounding errors
_VALUE_STEP = 0.35  # the share of the critic's error that one step asks the IndRNN to remove

# The damping of W, of the head and of the logits, as multiples of U's.
_RECURRENT_DAMPING = 12.0
_HEAD_DAMPING = 0.002
_LOGIT_DAMPING = 0.78

# The preconditioner.
_SQUARES_RATE = 0.05
_DIAGONAL_POWER = 0.81
_HEAD_CURVATURE = 0.083  # a typical π (1 - π)


class Solution(NamedTuple):
    omega: Weights  # the natural gradient
    gradient: Weights | None  # the plain one, if the solver found it
    squares: Weights  # the running mean of its squares, which estimates G's diagonal


def shaped(settings: Settings, advantages: Array, spread: Array, left: Array) -> Array:
    """The advantages in units of their running `spread`, with the worst ones softened.

    A running spread, unlike the batch's own, keeps a batch with little signal small. Optimism
    lets a risky action survive until the policy has learned when it is safe.
    """
    if not settings.normalise_advantages:
        return jnp.maximum(advantages, _floor(settings, left))
    raised = jnp.maximum((advantages - advantages.mean()) / spread, _floor(settings, left))
    return raised - raised.mean()


def spread_of(spread: Array, advantages: Array, iteration: Array) -> Array:
    """The running standard deviation of the advantages."""
    variance = tracked(spread**2, advantages.var(), iteration, _SPREAD_RATE)
    return jnp.maximum(jnp.sqrt(variance), _LEAST_SPREAD)


def pose(
    settings: Settings, actor: Network, played: Played, advantages: Array, left: Array
) -> Problem:
    """The least squares, with the gradients of the entropy and the barrier in its targets."""
    history, chances = jax.tree.map(lambda leaf: leaf[:-1], played.batch[:2])
    logs = logarithm(chances)
    entropy = -settings.entropy * left**_ENTROPY_POWER * chances * (logs - total(chances * logs))
    barrier = settings.barrier * left**_BARRIER_POWER * (1 / chances.shape[-1] - chances)
    if actor.readout is None:
        trace = Trace(history, played.before, played.memories)
    else:  # running again costs less than storing every candidate action's H_t
        trace = trace_of(actor, history, played.before)
    return rec_npg.pose(trace, played.batch, advantages, entropy + barrier)


def with_critic(
    settings: Settings, problem: Problem, head: Array, errors: Array, spread: Array
) -> tuple[Problem, Array]:
    """Add rows to the least squares in which the IndRNN also lowers a linear critic's errors.

    Returns:
        The problem with one more target a step, and the probe whose output that is for.
    """
    gain = jnp.sqrt(settings.value_weight / spread)
    wanted = _VALUE_STEP * gain * (errors - errors.mean())
    targets = jnp.concatenate([problem.targets, wanted[..., None]], axis=-1)
    return problem._replace(targets=targets), gain * head[:-1]


def solve(
    settings: Settings,
    actor: Network,
    problem: Problem,
    squares: Weights,
    whitening: Array | None,
    iteration: Array,
    probe: Array | None = None,
) -> Solution:
    """Minimise ℓ_T, by the paper's SGD or by damped, preconditioned conjugate gradients."""
    if settings.solver == "sgd":
        radii = settings.radii if settings.projection else None
        size, steps = settings.solver_step_size, settings.solver_steps
        return Solution(rec_npg.compatible_sgd(actor, problem, size, radii, steps), None, squares)

    gradient = rec_npg.policy_gradient(actor, problem, probe)
    # Where noise dominates it, a gradient's square is about G's diagonal over the sample size.
    fresh = jax.tree.map(lambda entry: entry**2 * problem.weight.sum(), gradient)
    squares = tracked(squares, fresh, iteration, _SQUARES_RATE)
    head = None if gradient.head is None else _HEAD_DAMPING * settings.damping
    damping = Weights(_RECURRENT_DAMPING * settings.damping, settings.damping, head)  # type: ignore[arg-type]
    sample = lanes_of(problem, slice(settings.fisher_batch))
    fisher = rec_npg.fisher_product(actor, sample, _LOGIT_DAMPING * settings.damping, probe)

    def product(omega: Weights) -> Weights:
        damped: Weights = jax.tree.map(lambda f, d, x: f + d * x, fisher(omega), damping, omega)
        return damped

    precondition = _preconditioner(squares, damping, whitening)
    omega = rec_npg.conjugate_gradient(product, gradient, precondition, settings.solver_steps)
    return Solution(omega, gradient, squares)


def _preconditioner(
    squares: Weights, damping: Weights, whitening: Array | None
) -> Callable[[Weights], Weights]:
    """A rough inverse of the damped G: its diagonal, and for the head `whitening`."""

    def inverse(square: Array, least: Array) -> Array:
        least = jnp.maximum(least, 1e-6)
        return 1 / (least * (1 + square / least) ** _DIAGONAL_POWER)

    scales = jax.tree.map(inverse, squares, damping)

    def precondition(residual: Weights) -> Weights:
        scaled: Weights = jax.tree.map(jnp.multiply, scales, residual)
        if residual.head is None or whitening is None:
            return scaled
        whitened = jnp.matmul(whitening, residual.head, precision="highest")
        return scaled._replace(head=whitened * ((len(whitening) - 1) / _HEAD_CURVATURE))

    return precondition


def step_length(
    settings: Settings, actor: Network, problem: Problem, solution: Solution, left: Array
) -> Array:
    """η_npg: the step size, or less where the trust region calls for it."""
    length = jnp.asarray(settings.step_size)
    if not settings.trust_region:
        return length
    limit = settings.max_kl * left
    if solution.gradient is not None:
        # To second order a step η ω has the divergence η² ω · G ω / 2, and G ω is the gradient.
        curvature = jnp.abs(rec_npg.dot(solution.omega, solution.gradient))
        length = jnp.minimum(length, jnp.sqrt(per(2 * limit, curvature)))
    # A latch near its tipping point is far from quadratic, so measure, on other trajectories.
    others = lanes_of(problem, slice(-settings.fisher_batch, None))
    divergence = rec_npg.measured_kl(rec_npg.npg_update(actor, solution.omega, length), others)
    return length * jnp.sqrt(per(limit, jnp.maximum(divergence, limit)))


def sharpened(settings: Settings, weights: Weights, progress: Array, iteration: Array) -> Weights:
    """Scale a learned head up, by exp(sharpening) in all, mostly in the last fifth of a run.

    That removes the last of the exploration, which a damped natural step does only slowly.
    """
    if weights.head is None or not settings.anneal:
        return weights
    share = 9 * progress**8 * per(progress, iteration)  # of the growth; these sum to 1
    return weights._replace(head=weights.head * jnp.exp(settings.sharpening * share))


def _floor(settings: Settings, left: Array) -> Array:
    return -1 / (settings.optimism * left**_OPTIMISM_POWER)
