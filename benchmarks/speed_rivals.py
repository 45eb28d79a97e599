"""From typing a command to a given result, beside other libraries' recurrent PPO, on one core.

    python benchmarks/speed_rivals.py [pobax --pobax VENV] [sb3 --sb3 VENV]

pobax  POBAX's best published return on RockSample 11 and on Battleship. pobax has its published
       settings and one seed. The time of its whole budget is extrapolated from two short runs.
sb3    CartPole without velocities through Gymnasium, solved at a return of 475. sb3-contrib's
       RecurrentPPO has RL Zoo's settings.

`rnac train` starts with an empty cache, and its time is the median over seeds from 9000. It must
reach the result on their mean. Each rival needs an environment of its own, outside the checkout:

    python3.11 -m venv VENV && VENV/bin/pip install pobax==0.0.1 jax==0.6.2 gymnax==0.0.9 sympy
    python3.11 -m venv VENV && VENV/bin/pip install sb3-contrib
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import stopwatch
from scores import FIRST_SEED
from speed_command import rnac_train

from rnac_jax.envs.published import PUBLISHED

SOLVED = 475  # Gymnasium's threshold for CartPole-v1
POBAX = "-m pobax.algos.ppo --lr 2.5e-3 --lambda0 0.7 --action_concat --n_seeds 1 --platform cpu"
POBAX_HORIZON = 128


class Pobax(NamedTuple):
    env: str
    width: int
    lanes: int
    entropy: float
    iterations: int  # of the longer run; the shorter has one


TASKS = {
    "RockSample11-pobax": Pobax("rocksample_11_11", 256, 8, 0.2, 100),
    "Battleship-pobax": Pobax("battleship_10", 512, 32, 0.05, 8),
}
OUR_STEPS = {"RockSample11-pobax": 400_000, "Battleship-pobax": 1_000_000, "CartPole": 200_000}


def ours(words: str, measure: str, goal: float, options: Any) -> float:
    """The median seconds of cold commands. On RockSample a seed also picks the layout."""
    processes = []
    for seed in range(FIRST_SEED, FIRST_SEED + options.repeats):
        with tempfile.TemporaryDirectory() as cache:
            processes.append(rnac_train([*words.format(seed).split(), "--seed", seed], cache))
    figures = [json.loads(process.output)[measure] for process in processes]
    seconds = statistics.median(process.seconds for process in processes)
    reached = "reaches" if statistics.mean(figures) >= goal else "DOES NOT REACH"
    listed = ", ".join(f"{figure:.1f}" for figure in figures)
    print(f"rnac train {words.format('SEED')}: {seconds:.1f} s; {listed}, which {reached} {goal}")
    return seconds


def pobax_seconds(venv: Path, task: Pobax, budget: int) -> float:
    if not (installed := list(venv.absolute().glob("lib/*/site-packages/pobax"))):
        sys.exit(f"{venv} has no pobax. See --help for how to install it.")
    words = [
        venv.absolute() / "bin" / "python",
        *f"{POBAX} --env {task.env} --hidden_size {task.width} --num_envs {task.lanes}".split(),
        *f"--entropy_coeff {task.entropy} --total_steps".split(),
    ]
    lengths = [count * task.lanes * POBAX_HORIZON for count in (1, task.iterations)]
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "root")  # where it writes its results and looks for its own files
        root.mkdir()
        (root / "pobax").symlink_to(installed[0])
        Path(folder, "definitions.py").write_text(f"ROOT_DIR = {str(root)!r}\n")
        stopwatch.timed_process([words[0], "-c", "import pobax.algos.ppo"], folder)  # into memory
        short, long = (
            stopwatch.timed_process([*words, str(steps)], folder, WANDB_MODE="disabled").seconds
            for steps in lengths
        )
    whole = short + (long - short) * (budget - lengths[0]) / (lengths[1] - lengths[0])
    print(
        f"pobax: {short:.1f} s for {lengths[0]:,} steps and {long:.1f} s for {lengths[1]:,}, "
        f"so {whole:,.0f} s for {budget:,}"
    )
    return whole


def pobax(options: Any) -> None:
    for name, task in TASKS.items():
        best = max(PUBLISHED[name], key=lambda published: published.figure)
        theirs = pobax_seconds(options.pobax, task, best.steps)
        env = name + ",seed={}" * name.startswith("RockSample")
        seconds = ours(f"{env} --steps {OUR_STEPS[name]}", best.measure, best.figure, options)
        print(f"{name}: {theirs / seconds:.0f} times sooner\n")


def sb3(options: Any) -> None:
    script = Path(__file__).absolute().with_name("sb3_cartpole.py")
    with tempfile.TemporaryDirectory() as folder:
        words = [options.sb3.absolute() / "bin" / "python", script, str(options.sb3_steps)]
        theirs = stopwatch.timed_process(words, folder)
    print(
        f"sb3-contrib, {options.sb3_steps:,} steps: {theirs.seconds:.0f} s; {theirs.output}", end=""
    )
    words = f"gymnasium:CartPole-v1 --hide 1,3 --steps {OUR_STEPS['CartPole']}"
    print(f"{theirs.seconds / ours(words, 'episode_return', SOLVED, options):.1f} times sooner")


if __name__ == "__main__":
    parts = {"pobax": pobax, "sb3": sb3}
    parser = stopwatch.parser_for(__doc__, parts)
    parser.add_argument("--pobax", type=Path, metavar="VENV", default=Path("pobax"))
    parser.add_argument("--sb3", type=Path, metavar="VENV", default=Path("sb3"))
    parser.add_argument("--sb3-steps", type=int, default=100_000, help="RL Zoo's by default")
    stopwatch.run_parts(parser, parts)
