"""Rec-NPG, the actor (section 6.1): the compatible least squares, its SGD, and the natural step.

The score is s_t = ∇ ln π(A_t | Z_t) = J_tᵀ σ_t, where J is the Jacobian of the network's outputs
and σ_t is the distribution's score by those outputs. So ℓ_T depends on ω only through J ω.
"""

from typing import Any

import chex
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rnac_jax.algorithms.projected_sgd import averaged_projected_sgd
from rnac_jax.algorithms.rec_nac.parts import Hints, Schedule, Solution
from rnac_jax.data.batch import Batch, each_step, minibatches, played_steps
from rnac_jax.kernels.short_axes import total
from rnac_jax.networks.derivatives import Trace, jacobian
from rnac_jax.networks.network import Network
from rnac_jax.networks.weights import Radii, Weights, project


class Problem(struct.PyTreeNode):
    """The data of ℓ_T. Every leaf has B as its second axis."""

    trace: Trace  # the actor's
    distribution: Any  # π_t, [T, B]
    weight: Array  # γ^t, [T, B]
    advantages: Array  # Â_t, [T, B]

    def loss(self, change: Array) -> Array:
        """Equation 19: ℓ_T(ω) = Σ_t γ^t (s_t · ω - Â_t)², averaged over the B trajectories.

        `change` is J ω, shape [T, B, K].
        """
        scores = each_step(lambda pi, action: pi.score(action))(
            self.distribution, self.trace.history.action
        )
        fitted = total(scores * change)[..., 0]  # s_t · ω
        return jnp.sum(self.weight * (fitted - self.advantages) ** 2) / self.weight.shape[1]


def pose(trace: Trace, batch: Batch, advantages: Array) -> Problem:
    """ℓ_T for the advantages Â_t, shape [T, B], and the actor's trace over the first T steps."""
    chex.assert_equal_shape([advantages, batch.weight, trace.history.first])
    return Problem(trace, played_steps(batch.distribution), batch.weight, advantages)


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
        derivative = jacobian(actor, part.trace)
        return jax.grad(lambda omega: -part.loss(derivative.times(omega)))(omega)

    zero = jax.tree.map(jnp.zeros_like, actor.weights)
    parts = minibatches(problem, steps or problem.weight.shape[1])
    omega: Weights = averaged_projected_sgd(
        descent, lambda omega: project(omega, zero, radii, actor.width), zero, parts, step_size
    )
    return omega


def npg_update(actor: Network, omega: Weights, step_size: Array | float) -> Network:
    """Equation 18: Φ ← Φ + η_npg ω."""
    chex.assert_trees_all_equal_shapes(actor.weights, omega)
    return actor.replace(weights=jax.tree.map(lambda x, y: x + step_size * y, actor.weights, omega))


class CompatibleSGD(struct.PyTreeNode):
    """The paper's `Solver`."""

    step_size: float  # η_sgd
    ball: Radii | None
    steps: int = struct.field(pytree_node=False)  # K_sgd

    @staticmethod
    def defaults(settings: Any) -> dict[str, Any]:
        # ℓ_T adds up a trajectory's steps, and with uniform weights they all count.
        step_size = 0.7 if settings.weighting == "discounted" else 0.05 / settings.horizon
        return {"solver_steps": settings.actor_lanes, "solver_step_size": step_size}

    def init(self, actor: Network) -> None:
        return None

    def solve(
        self, state: None, actor: Network, problem: Problem, hints: Hints
    ) -> tuple[None, Solution]:
        return None, Solution(compatible_sgd(actor, problem, self.step_size, self.ball, self.steps))


class FixedStep(struct.PyTreeNode):
    """The paper's `StepRule`."""

    step_size: float  # η_npg

    @staticmethod
    def defaults(settings: Any) -> dict[str, Any]:
        return {"step_size": 0.5}

    def length(
        self, actor: Network, problem: Problem, solution: Solution, schedule: Schedule
    ) -> Array:
        return jnp.asarray(self.step_size)
