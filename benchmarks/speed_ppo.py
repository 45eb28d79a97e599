"""How much sooner Rec-NAC's defaults reach a result than PPO does, on one core.

    python benchmarks/speed_ppo.py --out runs/speed [core] [popgym] [rate]

core    A mean score of 0.987 on the core suite. Each algorithm climbs a ladder of budgets, one for
        all models, and stops at the first that reaches it.
popgym  `rn.PPO()`'s return after 5M steps, on POPGym's Easy tasks. A return within two standard
        errors of evaluation counts as level. Tasks where PPO gains nothing are left out. A time is
        extrapolated from two short runs.
rate    Training steps a second beside the baseline PPO, on small and large models.

Every time is that of a whole warm `rn.train` call, reading a model's file included. Scores and
compiled programs are kept in `--out`, so a second run only takes the times. The seeds start at
9000, and no tuning used those.
"""

import json
import tempfile
from pathlib import Path

import jax
import numpy as np
import stopwatch
import suites
from scores import FIRST_SEED, summary

import rnac_jax as rn
from rnac_jax.algorithms.catalogue import ALGORITHMS
from rnac_jax.envs.popgym import TASKS

MODELS = suites.PUBLIC / "models"
GOAL, BASELINE_STEPS, POPGYM_STEPS = 0.987, 500_000, 5_000_000
CORE_LADDER = [100_000 * rung for rung in (2, 3, 4, 5, 6, 8, 10, 15, 20)]
POPGYM_LADDER = [50_000 * rung for rung in (2, 4, 8, 16, 30, 60, 100)]
RATE_MODELS = (
    "tiger.95.POMDP",
    "hallway.pomdp",
    "TagAvoid.pomdp",
    "random-10000-4-16-0.pomdp",  # written out, and read by each call
    "random-10000-4-16-0",  # already in memory
)


def results(folder, algorithm, env, steps, seeds):
    """Each seed's `Evaluation`. With no steps, that of uniform play."""
    for seed in range(FIRST_SEED, FIRST_SEED + seeds):
        path = folder / f"{algorithm} {Path(env).name} {steps} {seed}.json"
        if not path.exists():
            made = ALGORITHMS[algorithm](**{} if steps else {"step_size": 0})
            policy = rn.train(made, env, steps=max(steps, 1), seed=seed).policy
            path.write_text(json.dumps(rn.evaluate(policy, env, episodes=2048)))
        yield rn.Evaluation(*json.loads(path.read_text()))


def keep_programs(folder):
    folder.mkdir(parents=True, exist_ok=True)
    jax.config.update("jax_compilation_cache_dir", str(folder / "programs"))
    jax.config.update("jax_enable_compilation_cache", True)


def least_core_budget(algorithm, options):
    for steps in (steps for steps in CORE_LADDER if steps >= options.least_steps):
        scores = []
        for name in suites.CORE:
            blind, lower = suites.published()[name]
            found = results(options.out, algorithm, MODELS / name, steps, options.seeds)
            scores.append([(result.value - blind) / (lower - blind) for result in found])
        print(f"{algorithm}, {steps:,} steps: {summary(scores)}")
        if np.mean(scores) >= GOAL:
            return steps
    raise SystemExit(f"{algorithm} does not reach {GOAL}.")


def core(options):
    keep_programs(options.out)
    budgets = {name: least_core_budget(name, options) for name in ("ppo", "rec-nac")}
    budgets["ppo-baseline"] = BASELINE_STEPS
    seconds = dict.fromkeys(budgets, 0.0)
    for model in (MODELS / name for name in suites.CORE):
        for name, steps in budgets.items():
            stopwatch.compile_training(ALGORITHMS[name](), model, steps)
            seconds[name] += stopwatch.timed_training(ALGORITHMS[name](), model, steps).seconds
    for name, steps in budgets.items():
        ratio = seconds[name] / seconds["rec-nac"]
        print(
            f"{name}, {steps:,} steps: {seconds[name]:.2f} s for all, {ratio:.1f} times Rec-NAC's"
        )


def least_popgym_budget(task, rival, options):
    """The budget and its mean return, or None and the return at the top of the ladder."""
    for steps in POPGYM_LADDER:
        ours = [*results(options.out, "rec-nac", task, steps, options.seeds)]
        earned = np.mean([result.episode_return for result in ours])
        if earned >= rival.episode_return - 2 * rival.episode_return_stderr:
            return steps, earned
    return None, earned


def seconds_for(algorithm, env, steps):
    ready = ALGORITHMS[algorithm]().prepare(rn.make_env(env), steps)
    stopwatch.compile_training(ready, env, steps)
    cost = stopwatch.training_cost(ready, env)
    return cost.fixed + steps * cost.step


def popgym(options):
    keep_programs(options.out)
    ratios = []
    print("| Task | Uniform | PPO, 5M | Its time | Rec-NAC | Its steps | Its time | Ratio |")
    for task in options.tasks or [name for name in TASKS if "Easy" in name]:
        (uniform,), (rival,) = (results(options.out, "ppo", task, n, 1) for n in (0, POPGYM_STEPS))
        row = f"| {task} | {uniform.episode_return:.3f} | {rival.episode_return:.3f} "
        error = np.hypot(uniform.episode_return_stderr, rival.episode_return_stderr)
        if rival.episode_return < uniform.episode_return + 3 * error:
            print(row + "| left out |")
            continue
        steps, earned = least_popgym_budget(task, rival, options)
        if steps is None:
            print(row + f"| | {earned:.3f} | never |")
            continue
        theirs, ours = seconds_for("ppo", task, POPGYM_STEPS), seconds_for("rec-nac", task, steps)
        ratios.append(theirs / ours)
        print(
            row + f"| {theirs:.0f} s | {earned:.3f} | {steps:,} | {ours:.1f} s | {ratios[-1]:.1f} |"
        )
    print(f"The geometric mean of {len(ratios)} ratios is {np.exp(np.mean(np.log(ratios))):.1f}.")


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
    parts = {"core": core, "popgym": popgym, "rate": rate}
    parser = stopwatch.parser_for(__doc__, parts)
    parser.add_argument("--out", type=Path, default=Path("runs/speed"))
    parser.add_argument("--seeds", type=int, default=3, help="but one for PPO on POPGym")
    parser.add_argument("--least-steps", type=int, default=0, help="for `core`: the first rung")
    parser.add_argument("--tasks", nargs="+", help="for `popgym`, in place of the usual ones")
    parser.add_argument("--models", nargs="+", help="for `rate`, likewise")
    parser.add_argument("--steps", type=int, default=1_000_000, help="for `rate`")
    stopwatch.run_parts(parser, parts)
