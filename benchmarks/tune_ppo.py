"""The search behind `rn.PPO()`'s defaults: the cross-entropy method, from the baseline's numbers.

    python benchmarks/tune_ppo.py

Candidates are compared by their mean rank over the tasks. A run on a T-maze or on heaven-hell
either finds the cue or does not, and in a mean of scores that luck would drown the other tasks.
"""

import argparse

import numpy as np
import suites
from scipy import stats

import rnac_jax as rn

SPREADS = {  # of each setting's logarithm at first; for λ, that of 1 - λ
    "step_size": 0.7,
    "entropy": 0.8,
    "trace_decay": 0.7,
    "clip": 0.4,
    "value_weight": 0.8,
    "restart": 0.6,
}
MIRRORED = np.array([name == "trace_decay" for name in SPREADS])


def tasks():
    files = "tiger.95.POMDP", "network.pomdp", "hallway.pomdp", "heavenhell.pomdp"
    generated = suites.tuning()["random 5"], rn.make_env("tmaze-20")
    return [*map(suites.public, files), *generated]


def settings_at(point):
    values = np.where(MIRRORED, 1 - np.exp(np.minimum(point, 0)), np.exp(point))
    return {name: float(f"{value:.3g}") for name, value in zip(SPREADS, values, strict=True)}


def value_of(point, env, steps, seed):
    run = rn.train(rn.PPO(**settings_at(point)), env, steps=steps, seed=seed)
    return rn.evaluate(run.policy, env, episodes=512).value


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--generations", type=int, default=8)
    parser.add_argument("--candidates", type=int, default=16)
    parser.add_argument("--steps", type=int, default=500_000)
    options, rng, envs = parser.parse_args(), np.random.default_rng(0), tasks()
    first = np.array([getattr(rn.PPO.baseline(), name) for name in SPREADS])
    centre, spread = np.log(np.where(MIRRORED, 1 - first, first)), np.array([*SPREADS.values()])
    for seed in range(options.generations):
        offsets = spread * rng.normal(size=(options.candidates // 2, len(centre)))
        points = centre + np.concatenate([offsets, -offsets])
        values = [[value_of(point, env, options.steps, seed) for env in envs] for point in points]
        ranks = stats.rankdata(values, axis=0).mean(axis=1)
        best = points[np.argsort(ranks)[-len(points) // 4 :]]
        centre, spread = best.mean(axis=0), 0.75 * spread + 0.25 * best.std(axis=0)
        print(settings_at(centre), "median values", np.median(values, 0).round(3), flush=True)


if __name__ == "__main__":
    main()
