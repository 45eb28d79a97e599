"""Scores of every algorithm on every suite, and the ablation of Rec-NAC's defaults.

    python benchmarks/scores.py --out runs/scores

Each cell is trained with `rn.train`, scored with `rn.evaluate` and stored as it finishes, so the
same command goes on after an interruption. It uses every core. The seeds start at 9000, and no
tuning used those. A ± is the half-width of a 95% interval over seeds.
"""

import argparse
import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
import skills
import suites
from scipy import stats

import rnac_jax as rn

FIRST_SEED = 9000
ALGORITHMS = {
    "Rec-NAC": rn.RecNAC,
    "PPO": rn.PPO,
    "FS-NAC": rn.FSNAC,
    "Paper preset": rn.RecNAC.paper,
    "Paper's parts": partial(rn.RecNAC, critic="adam", solver="sgd"),
}
ABLATIONS = {
    "no optimism": {"optimism": 0.0},
    "no barrier": {"barrier": 0.0},
    "no entropy": {"entropy": 0.0},
    "no value rows": {"value_weight": 0.0},
    "no sharpening": {"sharpening": 0.0},
    "adaptive credit": {"adaptive_credit": True},
    "no gated units": {"head_width": 0},
    "λ-discrepancy": {"discrepancy": 1.0},
    "IndRNN": {"cell": "indrnn"},
}
GYMNAX = {"Breakout-MinAtar": (), "MetaMaze-misc": (), "Pendulum-v1": (2,)}  # and what is hidden
ABLATED = ("hallway.pomdp", "random 5")


class Task(NamedTuple):
    suite: str
    name: str
    steps: int
    seeds: int


def tasks() -> list[Task]:
    million = 1_000_000
    return [
        *(Task("core", name, million, 10) for name in suites.CORE),
        *(Task("held out", name, million, 5) for name in suites.held_out()),
        *(Task("hard", name, 20 * million, 3) for name in suites.HARD),
        Task("long horizon", "aloha.10.POMDP", 20 * million, 3),
        Task("memory", "tmaze-10", million, 20),
        Task("memory", "tmaze-50", 20 * million, 5),
        Task("memory", "MemoryChain 30 (return)", 2 * million, 3),
        Task("memory", "CartPole, no velocities (return)", 5 * million, 3),
        *(Task("gymnax", f"{name} (return)", 5 * million, 3) for name in GYMNAX),
        *(Task("skills", name, 5 * million, 3) for name in skills.SKILLS),
        *(Task("units", name, million, 5) for name in suites.other_units()),
    ]


@cache
def environment(name: str) -> rn.Env:
    if name in suites.CORE + suites.HARD:
        return suites.public(name)
    if name in skills.SKILLS:
        return skills.SKILLS[name]
    if name.startswith("tmaze-"):
        return rn.make_env(name)
    if (gymnax := name.removesuffix(" (return)")) in GYMNAX:
        return rn.make_env(gymnax, hide=GYMNAX[gymnax])
    if name.startswith("MemoryChain"):
        return rn.make_env("MemoryChain-bsuite,memory_length=30")
    if name.startswith("CartPole"):
        return rn.make_env("CartPole-v1", hide=(1, 3))
    return (suites.held_out() | suites.tuning() | suites.other_units())[name]


def measure(folder: Path, cell: tuple[str, Task]) -> list[float]:
    """Each seed's score, or its undiscounted return where there is no model."""
    label, task = cell
    path = folder / f"{quote(f'{label} {task.name} {task.steps} {task.seeds}', safe=' ')}.json"
    if not path.exists():
        env = environment(task.name)
        algorithm = ALGORITHMS[label]() if label in ALGORITHMS else rn.RecNAC(**ABLATIONS[label])
        seeds = range(FIRST_SEED, FIRST_SEED + task.seeds)
        runs = (rn.train(algorithm, env, steps=task.steps, seed=seed) for seed in seeds)
        results = [rn.evaluate(run.policy, env, episodes=2048) for run in runs]
        if isinstance(env, rn.Tabular):
            blind, best = suites.scale_of(task.name, env)
            scores = [(result.value - blind) / (best - blind) for result in results]
        else:
            scores = [result.episode_return for result in results]
        path.write_text(json.dumps(scores))
        print(f"{label} on {task.name}: {np.round(scores, 3).tolist()}", flush=True)
    return json.loads(path.read_text())


def summary(scores: list[list[float]]) -> str:
    """The mean over tasks, and an interval from its spread over seeds."""
    by_seed = np.mean(scores, axis=0)
    digits = 3 if abs(by_seed.mean()) < 10 else 1
    if len(by_seed) == 1:
        return f"{by_seed[0]:.{digits}f}"
    half = stats.t.ppf(0.975, len(by_seed) - 1) * stats.sem(by_seed)
    return f"{by_seed.mean():.{digits}f} ± {half:.{digits}f}"


def table(rows: list[list[str]]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _take_a_core(cores: multiprocessing.Queue) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {cores.get()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, required=True, help="a folder for the cells")
    parser.add_argument("--algorithms", nargs="*", default=[*ALGORITHMS], choices=[*ALGORITHMS])
    parser.add_argument("--rival-seeds", type=int, default=3, help="for all but Rec-NAC")
    parser.add_argument("--long-seeds", type=int, default=2, help="the same, past 1M steps")
    parser.add_argument("--ablation-seeds", type=int, default=10, help="0 for no ablation")
    parser.add_argument("--suites", nargs="*", help="in place of all")
    parser.add_argument("--steps", type=int, help="in place of each task's budget")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)

    def cell(label: str, task: Task) -> tuple[str, Task]:
        seeds = options.rival_seeds if task.steps <= 1e6 else options.long_seeds
        return label, task if label == "Rec-NAC" else task._replace(seeds=seeds)

    listed = [task for task in tasks() if options.suites is None or task.suite in options.suites]
    listed = [task._replace(steps=options.steps or task.steps) for task in listed]
    cells = [cell(label, task) for label in options.algorithms for task in listed]
    cells = [c for c in cells if c[0] != "FS-NAC" or environment(c[1].name).spaces.discrete]
    ablated = [Task("ablation", name, 10**6, options.ablation_seeds) for name in ABLATED]
    variants = ["Rec-NAC", *ABLATIONS] if options.ablation_seeds else []
    cells += [(label, task) for task in ablated for label in variants]
    cells = sorted((c for c in cells if c[1].seeds), key=lambda c: (c[0] != "Rec-NAC", -c[1].steps))

    context = multiprocessing.get_context("spawn")
    cores = context.Queue()
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count())
    for core in allowed:
        cores.put(core)
    with ProcessPoolExecutor(len(allowed), context, _take_a_core, (cores,)) as pool:
        scores = dict(zip(cells, pool.map(partial(measure, options.out), cells), strict=True))

    def row(name: str, some: list[Task]) -> list[str]:
        columns = [[scores.get(cell(label, t)) for t in some] for label in options.algorithms]
        figures = [summary(column) if all(column) else "–" for column in columns]
        return [name, f"{some[0].steps // 10**6}M", *figures]

    rows = [["Task", "Steps", *options.algorithms]]
    for suite in dict.fromkeys(task.suite for task in listed):
        members = [task for task in listed if task.suite == suite]
        if suite in ("core", "held out", "hard"):
            rows.append(row(f"**{suite} suite**", members))
        rows += [row(task.name, [task]) for task in members]
    print(table(rows))
    rows = [["Change", *ABLATED]]
    rows += [[label, *(summary([scores[label, task]]) for task in ablated)] for label in variants]
    print(table(rows))


if __name__ == "__main__":
    main()
