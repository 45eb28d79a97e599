"""The paper's SGD where no ball holds it in.

A network with latches has trajectories whose scores are thousands of times the usual size, so no
one step size is both stable and of use.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from rnac_jax.algorithms.projected_sgd import averaged_projected_sgd
from rnac_jax.algorithms.rec_nac.conjugate_gradient import MOST_GAIN
from rnac_jax.algorithms.rec_nac.parts import Hints, Solution
from rnac_jax.algorithms.rec_nac.rec_npg import CompatibleSGD, Problem
from rnac_jax.data.batch import minibatches
from rnac_jax.networks.derivatives import jacobian
from rnac_jax.networks.moments import safe_divide
from rnac_jax.networks.network import Network
from rnac_jax.networks.weights import Weights


class LineSearchSGD(CompatibleSGD):
    """A `Solver` that cuts each step short where its own trajectories' loss is least."""

    @staticmethod
    def defaults(settings: Any) -> dict[str, Any]:
        step_size = 0.01 if settings.weighting == "uniform" else 0.1
        return CompatibleSGD.defaults(settings) | {"solver_step_size": step_size}

    def solve(
        self, state: None, actor: Network, problem: Problem, hints: Hints
    ) -> tuple[None, Solution]:
        def step(omega: Weights, part: Problem) -> Any:
            derivative = jacobian(actor, part.trace, most_gain=MOST_GAIN)
            descent = jax.grad(lambda omega: -part.loss(derivative.times(omega)))(omega)
            quadratic = Problem(part.trace, part.distribution, part.weight, 0 * part.advantages)
            slope = jnp.sum(ravel_pytree(descent)[0] ** 2)
            best = safe_divide(slope, 2 * quadratic.loss(derivative.jvp(descent)))
            return jax.tree.map(lambda part: jnp.minimum(self.step_size, best) * part, descent)

        zero = jax.tree.map(jnp.zeros_like, actor.weights)
        parts = minibatches(problem, self.steps)
        return None, Solution(averaged_projected_sgd(step, lambda omega: omega, zero, parts, 1.0))
