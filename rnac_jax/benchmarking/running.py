"""The benchmark: which parts, at which sizes."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from rnac_jax.algorithms.rec_nac.algorithm import RecNAC
from rnac_jax.algorithms.settings import checked
from rnac_jax.benchmarking.measuring import Subject
from rnac_jax.benchmarking.parts import PARTS
from rnac_jax.benchmarking.results import Benchmark, Row, Size, describe_machine
from rnac_jax.benchmarking.roofline import measure_ceilings
from rnac_jax.benchmarking.timing import without_persistent_cache
from rnac_jax.checks import Rule, check
from rnac_jax.sweeps.spec import MOST_RUNS
from rnac_jax.training.naming import unknown
from rnac_jax.training.runs import Recipe, make_recipe

NAMES = (*PARTS, "sweep")
_WHOLE = ("iteration", "sweep")
_STEPS = 10**6  # the budget that settings follow from
_RUNS = Rule(int, "runs", 1, MOST_RUNS)
_PRECISION = Rule(str, "of matrix products", choices=("default", "high", "highest"))
_SECONDS = Rule(float, "to time each part for", 0, 60)


def bench(
    env: Any = "tmaze-10",
    *,
    algorithm: RecNAC | None = None,
    parts: Sequence[str] = (),
    width: Sequence[int] = (),
    horizon: Sequence[int] = (),
    batch: Sequence[int] = (),
    runs: Sequence[int] = (),
    precision: str = "default",
    seconds: float = 0.2,
    callback: Callable[[Benchmark, int], object] | None = None,
) -> Benchmark:
    """Check and time the parts of Rec-NAC's training on the default device.

    The first value of each size makes the base, and each further value is tried with the other
    sizes at their base. With no sizes or parts given, every part is timed at the sizes of
    the algorithm, and a whole iteration with each size raised.

    Args:
        env: Anything that `make_env` takes.
        algorithm: A `RecNAC` with another cell or encoder, if not the default.
        parts: Some of `NAMES`; by default, all. A sweep is timed at each number of runs above 1.
        width: Hidden units.
        horizon: Steps in a trajectory.
        batch: Trajectories in an iteration.
        runs: How many runs go side by side, under `vmap`.
        precision: Of matrix products, as for `jax.default_matmul_precision`.
        seconds: Roughly how long to time each part for.
        callback: Called after each row, with the results so far and how many rows there will be.
    """
    for name in parts:
        if name not in NAMES:
            raise ValueError(unknown("part", name, NAMES))
    budget = check("seconds", seconds, _SECONDS)
    asked = {"width": width, "horizon": horizon, "batch": batch, "runs": runs}
    algorithm = RecNAC() if algorithm is None else algorithm
    usual = make_recipe(algorithm, env, _STEPS, 0, None, ())
    _check_timeable(usual.algorithm, width)
    if usual.is_batch:
        raise ValueError("this is a batch of models. Time one model, with a number of runs.")
    sizes = _sizes(usual, asked)
    recipes = {size[:3]: _resized(usual, algorithm, size) for size in sizes}
    # Compiling takes most of the time, so by default only the base gets every part.
    brief = not parts and not any(asked.values())
    cases = [
        (name, size)
        for size in sizes
        for name in (_WHOLE if brief and size != sizes[0] else parts or NAMES)
        if name != "sweep" or size.runs > 1
    ]
    if not cases:
        raise ValueError("a sweep needs more than one run. Give a number of runs, such as 16.")
    precision = check("precision", precision, _PRECISION)
    with without_persistent_cache(), jax.default_matmul_precision(precision):
        ceilings = measure_ceilings(2 * budget)
        setup = describe_machine() | {
            "env": usual.source,
            "network": _network_name(usual.algorithm),
            "precision": precision,
            "x64": bool(jax.config.read("jax_enable_x64")),
            "operations_per_second": ceilings.operations,
            "bytes_per_second": ceilings.bytes,
        }
        result = Benchmark(setup, [])
        subjects = {
            shape: Subject(recipe, {n for n, size in cases if size[:3] == shape}, ceilings, budget)
            for shape, recipe in recipes.items()
            if recipe
        }
        for name, size in cases:
            subject = subjects.get(size[:3])
            row = subject.measure(name, size) if subject else Row(name, size, "does not fit")
            result.rows.append(row)
            if callback:
                callback(result, len(cases))
    return result


def _check_timeable(algorithm: Any, widths: Sequence[int]) -> None:
    parts = [getattr(algorithm, name, None) for name in ("critic", "solver", "readout")]
    if not isinstance(algorithm, RecNAC) or parts != ["linear", "cg", "learned"]:
        raise ValueError(
            "bench times a RecNAC with the default critic, solver and readout. Its cell and its "
            "encoder may be any."
        )
    if widths and not isinstance(algorithm.cell, str):
        raise ValueError("a flax cell has a width of its own. Time one cell for each width.")


def _network_name(algorithm: RecNAC) -> str:
    parts = (part for part in (algorithm.encoder, algorithm.cell) if part is not None)
    return " and ".join(part if isinstance(part, str) else type(part).__name__ for part in parts)


def _resized(recipe: Recipe, algorithm: RecNAC, size: Size) -> Recipe | None:
    """None if `prepare` finds that an iteration needs too much memory."""
    algorithm = checked(algorithm.replace(width=size.width, horizon=size.horizon, batch=size.batch))
    try:
        return recipe._replace(algorithm=algorithm.prepare(recipe.env, _STEPS))
    except ValueError:
        return None


def _sizes(recipe: Recipe, asked: dict[str, Sequence[int]]) -> list[Size]:
    algorithm, env = recipe.algorithm, recipe.unnamed_env
    width = jax.eval_shape(algorithm.new_network, jax.random.key(0), env).width
    axes = {
        "width": [width],
        "horizon": [algorithm.horizon],
        "batch": [algorithm.batch],
        "runs": [1],
    }
    if any(asked.values()):
        axes |= {name: list(values) for name, values in asked.items() if values}
    else:
        raised = (
            ("width", "horizon", "batch")
            if isinstance(algorithm.cell, str)
            else ("horizon", "batch")
        )
        axes |= {name: [*axes[name], 4 * axes[name][0]] for name in raised}
        axes["runs"] = [1, 8 if jax.default_backend() == "cpu" else 1024]
    axes["runs"] = [check("runs", value, _RUNS) for value in axes["runs"]]
    base = Size(*(values[0] for values in axes.values()))
    varied = (base._replace(**{axis: value}) for axis, values in axes.items() for value in values)
    return list(dict.fromkeys(varied))
