"""How far ahead an action gets credit, as measured from the data.

The task's own λ-returns give the true gradient, with much noise. Shorter horizons give less noise,
and no bias where actions do not change what follows. Which is better is a matter of the task, so
the advantages are the mixture whose gradient is expected to point most nearly the true way.
"""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rnac_jax.algorithms.rec_nac.linear_critic import judge_and_fit
from rnac_jax.algorithms.rec_nac.parts import Schedule
from rnac_jax.algorithms.rec_nac.rec_npg import Problem
from rnac_jax.data.batch import each_step, lanes_of
from rnac_jax.data.collector import Experience
from rnac_jax.networks.derivatives import head_gradient
from rnac_jax.networks.moments import ema, safe_divide

# The shorter horizons: the reward alone, and a return that soon leans on a critic.
_MOST_DISCOUNTS, _TRACE_DECAYS = (0.0, 0.99), (0.0, 0.5)
_HORIZONS = len(_MOST_DISCOUNTS) + 1

# Every way to keep these shares of what each horizon adds to the last. The first keeps all.
_KEPT = itertools.combinations_with_replacement((1, 0.6, 0.3, 0.12, 0.04, 0), _HORIZONS - 1)
_MIXTURES = (-np.diff([(1, *kept, 0) for kept in _KEPT])).tolist()

# These were chosen on the tuning tasks of docs/results.md.
# Noise is taken to cancel over so many iterations, and over more as the steps shrink. Where actions
# move the state, a quick gain can end in a poor optimum, so the true horizon gets longer.
_MYOPIC_PATIENCE, _PATIENCE = 3.0, 120.0
# The signal that is assumed, as a share of the noise, and as a share of its own standard error.
_PRIOR, _DOUBT = 0.002, 0.5
_EVIDENCE_RATE, _MIXTURE_RATE = 0.01, 0.1  # of moving averages
_CRITIC_STEP = 0.5  # as the default critic's
_MYOPIC_BOLDNESS = 3.0


class Credit(NamedTuple):
    """The evidence so far. Each matrix has products of the horizons' gradients, in their order."""

    heads: Array  # a linear critic for each shorter horizon, [2, F + 1, 1]
    signal: Array  # of their means, [3, 3]
    noise: Array  # of their errors in one iteration, [3, 3]
    mixture: Array  # the weight of each horizon, with the task's own last, [3]

    @classmethod
    def unknown(cls, features: int) -> "Credit":
        heads = jnp.zeros((_HORIZONS - 1, features + 1, 1))
        signal, noise = jnp.zeros((2, _HORIZONS, _HORIZONS))
        return cls(heads, signal, noise, jnp.zeros(_HORIZONS))

    @property
    def boldness(self) -> Array:
        """Where the reward alone suffices, a poor policy spoils no later data, and may try more."""
        return 1 + (_MYOPIC_BOLDNESS - 1) * self.mixture[0]

    def assign(
        self,
        problem: Problem,
        experience: Experience,
        discount: Array,
        whitening: Any,
        schedule: Schedule,
    ) -> tuple["Credit", Array]:
        """The next evidence, and advantages to take the place of the problem's, shape [T, B]."""

        def shorter(head: Array, most: Array, trace_decay: Array) -> tuple[Array, Array, Array]:
            horizon = jnp.minimum(discount, most), trace_decay
            return judge_and_fit(head, experience, *horizon, _CRITIC_STEP, whitening)

        horizons = jnp.array([_MOST_DISCOUNTS, _TRACE_DECAYS])
        heads, _, errors = jax.vmap(shorter)(self.heads, *horizons)
        estimates = jnp.stack([*errors, problem.advantages], axis=-1)
        actions = problem.trace.history.action
        scores = each_step(lambda pi, action: pi.score(action))(problem.distribution, actions)
        weighted = problem.weight[..., None] * (estimates - estimates.mean((0, 1), keepdims=True))
        fresh = _signal_and_noise(experience.features, scores, weighted, whitening)
        signal, noise = ema((self.signal, self.noise), fresh, schedule.iteration, _EVIDENCE_RATE)
        patience = _MYOPIC_PATIENCE * (_PATIENCE / _MYOPIC_PATIENCE) ** (1 - self.mixture[0]) ** 3
        patience /= jnp.sqrt(schedule.remaining + 0.02)
        terms = len(whitening) * scores.shape[-1]
        terms *= jnp.minimum(schedule.iteration + 1, 2 / _EVIDENCE_RATE)
        best = _best_mixture(signal, noise, patience, _PRIOR + _DOUBT * jnp.sqrt(2 / terms))
        # It starts as the task's own horizon, which is what the others leave of 1.
        mixture = self.mixture.at[-1].set(1 - self.mixture[:-1].sum())
        mixture += _MIXTURE_RATE * (best - mixture)
        return Credit(heads, signal, noise, mixture), estimates @ mixture


def _signal_and_noise(
    features: Array, scores: Array, estimates: Array, whitening: Array
) -> tuple[Array, Array]:
    """From the head's gradient on two halves of the lanes, which share only its mean."""
    estimates = safe_divide(estimates, jnp.sqrt(jnp.mean(estimates**2)))
    cotangent = jax.lax.collapse(estimates[..., None] * scores[:, :, None], 2)
    half = features.shape[1] // 2
    first, second = (
        head_gradient(*lanes_of((features, cotangent), lanes))
        for lanes in (slice(half), slice(half, None))
    )

    def products(gradient: Array) -> Array:
        whitened = jnp.matmul(whitening, gradient, precision="highest")
        left, right = (x.reshape(len(x), _HORIZONS, -1) for x in (gradient, whitened))
        return jnp.einsum("fik,fjk->ij", left, right, precision="highest")

    noise = products(first - second)
    return products(first + second) - noise, noise


def _best_mixture(signal: Array, noise: Array, patience: Array, assumed: Array) -> Array:
    """That whose gradient, averaged over `patience` iterations, has the least angle to the true."""
    mixtures, believed = jnp.asarray(_MIXTURES), signal + assumed * noise

    def squares(matrix: Array) -> Array:
        return (mixtures[:, :, None] * matrix[None] * mixtures[:, None]).sum(axis=(1, 2))

    along = (mixtures * believed[-1:]).sum(axis=1)
    # The signal is an estimate, and must not make a gradient shorter than its part along the true.
    least = jnp.maximum(safe_divide(along**2, believed[-1, -1]), squares(assumed * noise))
    lengths = jnp.maximum(squares(believed), least) + squares(noise) / patience
    cosines = safe_divide(along, jnp.sqrt(jnp.maximum(lengths, 0)))
    return mixtures[jnp.maximum(cosines, 0).argmax()]
