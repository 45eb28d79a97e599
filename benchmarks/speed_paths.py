"""The time of every path that a user can take, in one table, on one core.

    python benchmarks/speed_paths.py [calls] [wholes] [--only WORD ...]

calls   `rn.train` and `rn.evaluate`, with each kind of cell, encoder, action space and environment,
        and widths from 32 to 512. All have the settings of a run of 1M steps. Cold is the first
        call, which runs one iteration, and a step is from a warm run of about two seconds.
wholes  `rn.sweep` and the command from start to end, on Tiger with 1M steps a run.
"""

import tempfile
from typing import Any, NamedTuple

import flax.linen as nn
import stopwatch
from speed_command import cold_and_warm

import rnac_jax as rn

BUDGET, EPISODES, SEEDS = 10**6, 256, 8
SYMBOLS = "RepeatPreviousMedium-popgym"


class Path(NamedTuple):
    label: str
    env: str
    algorithm: Any = rn.RecNAC()


PATHS = (
    Path("Tabular", "tiger"),
    Path("Tabular, 10,000 states", "random-10000-4-16-0"),
    *(Path(f"Width {width}", SYMBOLS, rn.RecNAC(width=width)) for width in (32, 128, 256, 512)),
    *(
        Path(f"`{cell}`", SYMBOLS, rn.RecNAC(cell=cell, width=128))
        for cell in ("indrnn", "gru", "lstm")
    ),
    Path("flax's GRU", SYMBOLS, rn.RecNAC(cell=nn.GRUCell(128), width=128)),
    Path("Real-valued observations", "RockSample11-pobax"),
    Path("Masked actions", "Battleship-pobax"),
    Path("Multi-discrete actions", "MineSweeperEasy-popgym"),
    Path("Continuous actions", "PositionOnlyPendulumEasy-popgym"),
    Path("gymnax", "CartPole-v1"),
    Path("Gymnasium", "gymnasium:CartPole-v1"),
    Path("Images", "Breakout-MinAtar"),
    Path("`conv`", "Breakout-MinAtar", rn.RecNAC(encoder="conv")),
    Path("Paper preset", "tiger", rn.RecNAC.paper()),
    Path("FS-NAC", "tiger", rn.FSNAC()),
    Path("PPO", "tiger", rn.PPO()),
)


def calls(options: Any) -> None:
    print("| Path | Task | Width | `train`, cold | A step | `evaluate`, cold | Warm |")
    print("|---|---|---:|---:|---:|---:|---:|")
    for path in PATHS:
        if not any(word in path.label for word in options.only):
            continue
        env = rn.make_env(path.env)
        algorithm = path.algorithm.prepare(env, BUDGET)
        cold, run = stopwatch.timed(rn.train, algorithm, env, steps=1)
        step = stopwatch.training_cost(algorithm, env).step
        first, again = (
            stopwatch.timed(rn.evaluate, run.policy, env, episodes=EPISODES).seconds
            for _ in range(2)
        )
        print(
            f"| {path.label} | {path.env} | {getattr(run.policy, 'width', '–')} | {cold:.1f} s "
            f"| {1e6 * step:.2f} µs | {first:.1f} s | {again:.2f} s |"
        )


def sweep() -> None:
    with tempfile.TemporaryDirectory() as folder:
        rn.sweep({"env": "tiger", "algorithm": "rec-nac", "steps": BUDGET, "seeds": SEEDS}, folder)


def wholes(options: Any) -> None:
    print("| Call | Cold | Warm |\n|---|---:|---:|")
    cold, warm = (stopwatch.timed(sweep).seconds for _ in range(2))
    print(f"| `rn.sweep` of {SEEDS} runs | {cold:.1f} s | {warm:.1f} s |")
    cold, warm = (min(run.seconds for run in runs) for runs in cold_and_warm("tiger", 1))
    print(f"| `rnac train tiger` | {cold:.1f} s | {warm:.1f} s |")


if __name__ == "__main__":
    parts = {"calls": calls, "wholes": wholes}
    parser = stopwatch.parser_for(__doc__, parts)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the paths' names")
    stopwatch.run_parts(parser, parts)
