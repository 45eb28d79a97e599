"""The models that scores are measured on: public files, variants of them and generated ones."""

import csv
from functools import cache
from pathlib import Path

import jax
import numpy as np

import rnac_jax as rn

CORE = (
    "tiger.95.POMDP",
    "cheese.95.pomdp",
    "4x3.95.pomdp",
    "4x4.95.pomdp",
    "shuttle.95.POMDP",
    "network.pomdp",
    "paint.95.POMDP",
    "loadunload.pomdp",
    "tmaze5.POMDP",
    "hallway.pomdp",
)
HARD = ("hallway2.pomdp", "heavenhell.pomdp", "RockSample_4_4.pomdp", "TagAvoid.pomdp")
PUBLIC = Path(__file__).parents[2] / "shared" / "pomdp"


def public(name: str, discount: float | None = None) -> rn.Tabular:
    return rn.make_env(PUBLIC / "models" / name, discount=discount)


@cache
def published() -> dict[str, tuple[float, float]]:
    """The blind value and SARSOP's lower bound, by file name."""
    with (PUBLIC / "values.tsv").open() as file:
        rows = csv.DictReader(file, delimiter="\t")
        return {row["file"]: (float(row["blind"]), float(row["lower"])) for row in rows}


def scale_of(name: str, model: rn.Tabular) -> tuple[float, float]:
    """The values that score 0 and 1: published ones where there are any, else our own."""
    if name in published():
        return published()[name]
    best = rn.bounds(model)
    return best.blind, best.lower


def variant(
    model: rn.Tabular, noise: float = 0, slip: float = 0, scale: float = 1, shift: float = 0
) -> rn.Tabular:
    """`model` with some observations and actions replaced by random ones, and other units."""
    start, transition, observation, reward, discount = model.to_dense()
    observation = (1 - noise) * observation + noise / observation.shape[-1]
    transition = (1 - slip) * transition + slip * transition.mean(axis=0)
    return rn.from_dense(start, transition, observation, scale * reward + shift, discount)


def tiger(doors: int, accuracy: float, penalty: float) -> rn.Tabular:
    """Tiger with the prize behind one of several doors."""
    same, anywhere = np.eye(doors), np.full((doors, doors), 1 / doors)
    heard = accuracy * same + (1 - accuracy) / (doors - 1) * (1 - same)
    reward = np.vstack([np.full(doors, -1.0), np.where(same, 10.0, -penalty)])
    transition, observation = [same] + [anywhere] * doors, [heard] + [anywhere] * doors
    return rn.from_dense(anywhere[0], transition, observation, reward, 0.95)


def maze(seed: int, cells: int) -> rn.Tabular:
    """A random tree of grid cells. One sees the four walls, and the goal pays 1 and restarts."""
    rng = np.random.default_rng(seed)
    moves, free = (1j, -1j, 1, -1), [0j]
    while len(free) < cells:
        cell = rng.choice(free) + rng.choice(moves)
        if cell not in free and sum(cell + move in free for move in moves) == 1:
            free.append(cell)
    after = [[free.index(c + m if c + m in free else c) for c in free] for m in moves]
    walls = [sum(2**i for i, m in enumerate(moves) if c + m in free) for c in free[:-1]]
    kinds, seen = np.unique([*walls, 0], return_inverse=True)
    goal = np.arange(cells) == cells - 1
    start, transition = ~goal / (cells - 1), np.eye(cells)[after]
    transition[:, goal] = start
    return rn.from_dense(start, transition, [np.eye(len(kinds))[seen]] * 4, [1.0 * goal] * 4, 0.95)


def sparse(seed: int, states: int, actions: int, observations: int, noise: float) -> rn.Tabular:
    sizes = {"states": states, "actions": actions, "observations": observations}
    return rn.random_pomdp(jax.random.key(seed), **sizes, branching=2, noise=noise)


@cache
def tuning() -> dict[str, rn.Tabular]:
    """What the defaults were tuned on, beside the core and hard suites and the T-mazes."""
    return {
        "tiger.aaai.POMDP": public("tiger.aaai.POMDP"),
        "tiger, 2 doors, 70%": tiger(2, 0.7, 30),
        "tiger, 3 doors, 80%": tiger(3, 0.8, 40),
        "cheese, noisy": variant(public("cheese.95.pomdp"), noise=0.2),
        "4x3, noisy": variant(public("4x3.95.pomdp"), noise=0.2),
        "tmaze5, noisy": variant(public("tmaze5.POMDP"), noise=0.1),
        "loadunload, noisy": variant(public("loadunload.pomdp"), noise=0.15, slip=0.1),
        "shuttle, slippery": variant(public("shuttle.95.POMDP"), noise=0.1, slip=0.2),
        "paint, 0.99": variant(public("paint.95.POMDP", 0.99)),
        "maze 1": maze(1, 14),
        "maze 2": maze(2, 20),
        "maze 3, noisy": variant(maze(3, 12), noise=0.1, slip=0.1),
        "random 1": sparse(1, 8, 2, 2, 0.1),
        "random 2": sparse(2, 12, 3, 3, 0.1),
        "random 3": sparse(3, 20, 4, 4, 0.0),
        "random 4": sparse(4, 16, 3, 5, 0.3),
        "random 5": sparse(5, 30, 4, 8, 0.1),
        "random 6": sparse(6, 10, 5, 3, 0.2),
    }


@cache
def held_out() -> dict[str, rn.Tabular]:
    """Models that no tuning saw."""
    files = "1d.pomdp", "4x3.terminal.POMDP", "saci-s100-a10-z31.POMDP", "aloha.10.POMDP"
    return {name: public(name) for name in files} | {
        "tiger, 2 doors, 90%": variant(tiger(2, 0.9, 200), scale=0.01),
        "tiger, 4 doors, 75%": tiger(4, 0.75, 20),
        "4x4, noisy": variant(public("4x4.95.pomdp"), noise=0.1, shift=-5),
        "paint, noisy": variant(public("paint.95.POMDP"), noise=0.1, scale=300),
        "network, noisy": variant(public("network.pomdp"), noise=0.2),
        "cheese, slippery": variant(public("cheese.95.pomdp"), slip=0.3, scale=50, shift=200),
        "maze 11": maze(11, 16),
        "maze 12, noisy": variant(maze(12, 18), noise=0.15),
        "random 11": sparse(11, 6, 2, 3, 0.2),
        "random 12": sparse(12, 15, 4, 4, 0.1),
        "random 13": sparse(13, 20, 3, 6, 0.05),
        "random 14": sparse(14, 40, 5, 10, 0.1),
    }


def other_units() -> dict[str, rn.Tabular]:
    """Tiger with its rewards in other units."""
    plain = public("tiger.95.POMDP")
    return {
        "tiger × 0.001": variant(plain, scale=0.001),
        "tiger × 1000": variant(plain, scale=1000),
        "tiger + 1000": variant(plain, shift=1000),
    }
