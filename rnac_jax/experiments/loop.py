"""The one training loop. Single runs, batches of models and sweeps all go through it."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rnac_jax.interfaces import Algorithm, Env

CURVE_POINTS = 100

# For outermost calls only. Other back ends ignore the CPU's options.
jit = partial(jax.jit, compiler_options={"xla_cpu_prefer_vector_width": 512})


class Progress(NamedTuple):
    """All that a run needs to go on. Every leaf is a plain array."""

    state: Any  # the algorithm's
    sums: Array  # of each info field, by stretch of the run, [CURVE_POINTS, fields]
    counts: Array  # of the iterations that gave the field a number, [CURVE_POINTS, fields]


def iterations(algorithm: Algorithm, steps: int) -> int:
    """How many iterations fit in a budget of `steps`; at least one."""
    return max(1, steps // algorithm.steps_per_iteration)


def stretch(total: Any) -> Any:
    """How many of a run's `total` iterations go into one point of its curve."""
    return -(-total // CURVE_POINTS)


def info_fields(algorithm: Algorithm, env: Env) -> tuple[str, ...]:
    """The names of the curve's columns."""
    key = jax.random.key(0)
    state = jax.eval_shape(algorithm.init, key, env)
    return tuple(jax.eval_shape(algorithm.step, key, state, env, jnp.zeros(()))[1]._fields)


def begin(algorithm: Algorithm, env: Env, seed: Array) -> Progress:
    """A run before its first iteration."""
    init_key, _ = _keys(seed)
    empty = jnp.zeros((CURVE_POINTS, len(info_fields(algorithm, env))))
    return Progress(algorithm.init(init_key, env), empty, empty)


def advance(
    algorithm: Algorithm,
    env: Env,
    seed: Array,
    progress: Progress,
    first: Array,
    stop: Array,
    total: Array,
) -> Progress:
    """Run iterations `first` to `stop - 1` of `total`.

    All three are traced, so one compilation serves every budget. An iteration's key follows from
    the seed and its number alone, so where a run pauses makes no difference to it. To batch runs,
    `vmap` over the first four arguments.
    """
    _, steps_key = _keys(seed)

    def iterate(number: Array, progress: Progress) -> Progress:
        key = jax.random.fold_in(steps_key, number)
        state, info = algorithm.step(key, progress.state, env, number / total)
        row = jnp.stack([jnp.asarray(field, progress.sums.dtype) for field in info])
        seen, point = ~jnp.isnan(row), number // stretch(total)
        sums = progress.sums.at[point].add(jnp.where(seen, row, 0))
        return Progress(state, sums, progress.counts.at[point].add(seen))

    result: Progress = jax.lax.fori_loop(first, stop, iterate, progress)
    return result


def _keys(seed: Array) -> tuple[Array, Array]:
    init_key, steps_key = jax.random.split(jax.random.key(seed))
    return init_key, steps_key
