"""Rec-NPG, the actor (section 6.1): compatible least squares, and the natural step.

The score is s_t = ∇ ln π(A_t | Z_t) = Jᵀ (e_{A_t} - π_t), where J is the Jacobian of the logits.
So the least squares ℓ_T(ω) = Σ_t γ^t (s_t · ω - Â_t)² needs only products with J.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from rnac_jax.actions import actions_first, log_softmax, logarithm, total
from rnac_jax.algorithms.batch import Batch, minibatches
from rnac_jax.algorithms.projected_sgd import averaged_projected_sgd
from rnac_jax.networks.derivatives import jacobian, outputs_of, trace_of
from rnac_jax.networks.indrnn import Radii, Weights, project
from rnac_jax.networks.moments import per
from rnac_jax.networks.recurrent import Network
from rnac_jax.networks.through_time import Trace

# A latch balanced on its tipping point amplifies by W at every step, and G would overflow.
_MOST_GAIN = 1e6


class Problem(NamedTuple):
    """The data of ℓ_T. Every leaf has B as its second axis."""

    trace: Trace  # the actor's
    probabilities: Array  # π_t, [T, B, A]
    weight: Array  # γ^t, [T, B]
    targets: Array  # Â_t (e_{A_t} - π_t), plus any bonus's gradient by the logits, [T, B, A]


def pose(trace: Trace, batch: Batch, advantages: Array, bonus: Array | float = 0.0) -> Problem:
    """ℓ_T for the advantages Â_t, shape [T, B], and the actor's trace over the first T steps."""
    probabilities = batch.probabilities[:-1]
    targets = advantages[..., None] * _surprise(trace, probabilities) + bonus
    return Problem(trace, probabilities, batch.weight, targets)


def compatible_sgd(
    actor: Network,
    problem: Problem,
    step_size: Array | float,
    radii: Radii | None,
    steps: int | None = None,
) -> Weights:
    """From ω = 0, ω ← Proj[ω - η_sgd ∇ℓ_T(ω)] for each trajectory, and then the mean (inferred).

    With `steps`, it takes that many steps, on equal parts of the batch.
    """

    def descent(omega: Weights, part: Problem) -> Any:
        push, pull = jacobian(actor, part.trace)
        surprise = _surprise(part.trace, part.probabilities)
        fitted = total(surprise * push(omega))  # s_t · ω
        shares = 2 * part.weight[..., None] / part.weight.shape[1]
        return pull(shares * (part.targets - fitted * surprise))

    zero = jax.tree.map(jnp.zeros_like, actor.weights)
    parts = minibatches(problem, steps or problem.weight.shape[1])
    omega: Weights = averaged_projected_sgd(
        descent, lambda x: project(x, zero, radii), zero, parts, step_size
    )
    return omega


def policy_gradient(actor: Network, problem: Problem, probe: Array | None = None) -> Weights:
    """The mean of Â_t s_t over steps: the right side of ℓ_T's normal equations.

    With a `probe`, as in `jacobian`, the targets go on with the changes wanted in its outputs.
    """
    return jacobian(actor, problem.trace, probe, _MOST_GAIN).pull(
        _shares(problem) * problem.targets
    )


def fisher_product(
    actor: Network, problem: Problem, logit_damping: Array | float = 0.0, probe: Array | None = None
) -> Callable[[Weights], Weights]:
    """ω to G ω, where G is the mean of s_t s_tᵀ over steps, and over actions exactly.

    `logit_damping` adds a cost for moving any logit. G alone puts almost none on the logits of
    actions that are rarely played. A `probe` adds the square of the change in its outputs.
    """
    push, pull = jacobian(actor, problem.trace, probe, _MOST_GAIN)
    rows = (0, 0 if probe is None else probe.shape[1]), (0, 0)
    chances, shares = actions_first(problem.probabilities), actions_first(_shares(problem))
    diagonal = shares * jnp.pad(chances + logit_damping, rows, constant_values=1)
    chances = jnp.pad(chances, rows)

    def product(omega: Weights) -> Weights:
        moved = actions_first(push(omega))
        costs = diagonal * moved - shares * chances * total(chances * moved, axis=0)
        return pull(costs.T.reshape(*problem.weight.shape, -1))

    return product


def conjugate_gradient(
    product: Callable[[Weights], Weights],
    target: Weights,
    precondition: Callable[[Weights], Weights],
    steps: int,
) -> Weights:
    """Approach the solution of product(ω) = target from ω = 0. A zero target gives zero."""
    right, as_weights = ravel_pytree(target)  # one vector takes fewer kernels than its parts

    def advance(_: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        omega, residual, direction, earlier = carry
        shaped = ravel_pytree(precondition(as_weights(residual)))[0]
        size = dot(residual, shaped)
        direction = shaped + per(size, earlier) * direction
        image = ravel_pytree(product(as_weights(direction)))[0]
        length = per(size, jnp.maximum(dot(direction, image), 0))
        return omega + length * direction, residual - length * image, direction, size

    zero = jnp.zeros_like(right)
    omega = jax.lax.fori_loop(0, steps, advance, (zero, right, zero, jnp.zeros(())))[0]
    solution: Weights = as_weights(omega)
    return solution


def npg_update(actor: Network, omega: Weights, step_size: Array | float) -> Network:
    """Equation 18: Φ ← Φ + η_npg ω."""
    return actor.replace(weights=jax.tree.map(lambda x, y: x + step_size * y, actor.weights, omega))


def measured_kl(moved: Network, problem: Problem) -> Array:
    """The mean KL divergence from the policy that drew the data to `moved`."""
    trace = trace_of(moved, problem.trace.history, problem.trace.before)
    old, new = problem.probabilities, log_softmax(outputs_of(moved, trace))
    return jnp.sum(_shares(problem) * old * (logarithm(old) - new))


def dot(first: Any, second: Any) -> Array:
    """The inner product of two pytrees."""
    return jnp.vdot(ravel_pytree(first)[0], ravel_pytree(second)[0], precision="highest")


def _surprise(trace: Trace, probabilities: Array) -> Array:
    """e_{A_t} - π_t: the gradient of ln π(A_t) by the logits."""
    return jax.nn.one_hot(trace.history.action, probabilities.shape[-1]) - probabilities


def _shares(problem: Problem) -> Array:
    return problem.weight[..., None] / problem.weight.sum()
