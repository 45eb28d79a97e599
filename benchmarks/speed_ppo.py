"""Rec-NAC's defaults against the baseline PPO, on one core.

    python benchmarks/speed_ppo.py [score] [rate]

score  PPO's mean score on the core suite, and the time that Rec-NAC takes to reach it. Rec-NAC
       climbs a ladder of budgets, one budget for all models, and stops at the first that does.
rate   Training steps a second, with the same budget for both, on small and large models.

Every time is that of a whole warm `rn.train` call, reading the model's file included.
"""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import stopwatch
import suites

import rnac_jax as rn

MODELS = suites.PUBLIC / "models"
LADDER = (200, 400, 600, 800, 1000, 1200, 1400, 1600, 2000, 2500)  # thousands of steps
RATE_MODELS = (
    "tiger.95.POMDP",
    "hallway.pomdp",
    "TagAvoid.pomdp",
    "auvnavigation2d.pomdp",
    "random-10000-4-16-0.pomdp",  # written out, and read by each call
    "random-10000-4-16-0",  # already in memory
    "MemoryChain-bsuite",
)


class Suite(NamedTuple):
    scores: np.ndarray  # [models, seeds]
    seconds: float  # to train once on every model
    compiling: float


def on_suite(algorithm, steps, names, seeds):
    scores, seconds, compiling = np.zeros((len(names), seeds)), 0.0, 0.0
    for row, name in enumerate(names):
        blind, lower = suites.published()[name]
        compiling += stopwatch.compile_training(algorithm, MODELS / name, steps)
        for seed in range(seeds):
            timing = stopwatch.timed_training(algorithm, MODELS / name, steps, seed)
            value = rn.evaluate(timing.result.policy, MODELS / name, seed=seed).value
            scores[row, seed] = (value - blind) / (lower - blind)
            seconds += timing.seconds / seeds
    return Suite(scores, seconds, compiling)


def show(label, steps, suite):
    means = suite.scores.mean(axis=0)
    error = f" ± {means.std(ddof=1) / len(means) ** 0.5:.3f}" if len(means) > 1 else ""
    by_model = " ".join(f"{score:5.2f}" for score in suite.scores.mean(axis=1))
    print(
        f"{label:8}{steps:>10,} steps: score {means.mean():.3f}{error} in {suite.seconds:6.2f} s, "
        f"compiling {suite.compiling:5.1f} s | {by_model}"
    )


def score(options):
    names = options.models or suites.CORE
    print(f"Mean over {options.seeds} seed(s) | {', '.join(names)}")
    rival = on_suite(rn.PPO.baseline(), options.ppo_steps, names, options.seeds)
    show("PPO", options.ppo_steps, rival)
    for steps in sorted(options.ladder):
        ours = on_suite(rn.RecNAC(), steps, names, options.seeds)
        show("Rec-NAC", steps, ours)
        if ours.scores.mean() >= rival.scores.mean():
            print(f"Rec-NAC reaches PPO's score {rival.seconds / ours.seconds:.1f} times sooner.")
            return
    print("Rec-NAC does not reach PPO's score on this ladder.")


def source(name, folder):
    """The path of a model's file, or else a name or a gymnax id."""
    if not name.lower().endswith(".pomdp"):
        return name
    if (MODELS / name).exists():
        return MODELS / name
    rn.write_pomdp(rn.make_env(Path(name).stem), folder / name)
    return folder / name


def rate(options):
    print(f"Steps a second in a run of {options.steps:,}; seconds of reading and of compiling")
    print(f"{'':26}{'Rec-NAC':>12}{'PPO':>10}{'ratio':>8}{'reading':>9}{'Rec-NAC':>9}{'PPO':>6}")
    for name in options.models or RATE_MODELS:
        with tempfile.TemporaryDirectory() as folder:
            env, rates, compiling = source(name, Path(folder)), [], []
            for algorithm, repeats in ((rn.RecNAC(), options.repeats), (rn.PPO.baseline(), 1)):
                compiling.append(stopwatch.compile_training(algorithm, env, options.steps))
                rates.append(stopwatch.training_rate(algorithm, env, options.steps, repeats))
            reading = stopwatch.timed(rn.read_pomdp, env).seconds if isinstance(env, Path) else 0
        print(
            f"{name:26}{rates[0]:12,.0f}{rates[1]:10,.0f}{rates[0] / rates[1]:8.1f}"
            f"{reading:9.3f}{compiling[0]:9.1f}{compiling[1]:6.1f}"
        )


if __name__ == "__main__":
    parts = {"score": score, "rate": rate}
    parser = stopwatch.parser_for(__doc__, parts)
    parser.add_argument("--models", nargs="+", help="in place of the usual ones")
    parser.add_argument("--seeds", type=int, default=1, help="for `score`")
    parser.add_argument("--ppo-steps", type=int, default=500_000, help="for `score`")
    parser.add_argument("--ladder", type=int, nargs="+", default=[1000 * rung for rung in LADDER])
    parser.add_argument("--steps", type=int, default=1_000_000, help="for `rate`")
    stopwatch.run_parts(parser, parts)
