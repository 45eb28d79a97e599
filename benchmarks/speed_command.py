"""The `rnac` command from start to end, alone and against pobax's recurrent PPO, on one core.

    python benchmarks/speed_command.py [cache] [pobax --pobax VENV]

cache  `rnac train tiger` with a cold cache and a warm one: time and peak memory.
pobax  A T-maze of length 10 at width 32: steps a second, and the time from typing the command
       to its end. pobax has its published settings and one seed. It is timed as a process, at two
       run lengths, to separate its start-up.

pobax needs an environment of its own, outside the checkout:

    python3.11 -m venv VENV
    VENV/bin/pip install pobax==0.0.1 jax==0.6.2 gymnax==0.0.9 sympy
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

import stopwatch

import rnac_jax as rn

RNAC = Path(sys.executable).with_name("rnac")
SOLVED = 0.95  # the score
POBAX_BATCH = 4 * 128  # it draws whole batches
POBAX = (
    "-m pobax.algos.ppo --env tmaze_10 --hidden_size 32 --num_envs 4 --lr 2.5e-3 --lambda0 0.7 "
    "--entropy_coeff 0.01 --action_concat --n_seeds 1 --platform cpu"
)


def rnac_train(env, cache, seed=0):
    with tempfile.TemporaryDirectory() as folder:
        words = [RNAC, "train", env, "--seed", str(seed), "--json"]
        return stopwatch.timed_process(words, folder, XDG_CACHE_HOME=cache)


def cold_and_warm(env, repeats):
    """Processes of each kind, a pair for each seed. The cache is empty at a cold one's start."""
    with tempfile.TemporaryDirectory() as cache:
        rnac_train(env, cache)  # writes the bytecode and the font list that an installation has
        pairs = []
        for seed in range(repeats):
            Path(cache, "rnac_jax").rename(Path(cache, f"used-{seed}"))
            pairs.append([rnac_train(env, cache, seed) for _ in range(2)])
    return zip(*pairs, strict=True)


def show(label, processes):
    """Print a line, and return the median seconds and the scores."""
    seconds = statistics.median(process.seconds for process in processes)
    scores = [json.loads(process.output)["score"] for process in processes]
    print(
        f"{label}: {seconds:.2f} s, peak {max(process.megabytes for process in processes):.0f} MB, "
        f"scores {' '.join(f'{score:.3f}' for score in scores)}"
    )
    return seconds, scores


def cache(options):
    cold, warm = cold_and_warm("tiger", options.repeats)
    ratio = show("rnac train tiger, cold", cold)[0] / show("rnac train tiger, warm", warm)[0]
    print(f"A warm cache is {ratio:.1f} times quicker.")


def pobax_seconds(venv, lengths):
    """The time of a whole pobax process, for each run length."""
    python = venv.absolute() / "bin" / "python"
    if not (installed := list(venv.absolute().glob("lib/*/site-packages/pobax"))):
        sys.exit(f"{venv} has no pobax. See --help for how to install it.")
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "root")  # where it writes its results and looks for its own files
        root.mkdir()
        (root / "pobax").symlink_to(installed[0])
        Path(folder, "definitions.py").write_text(f"ROOT_DIR = {str(root)!r}\n")

        def run(*words):
            return stopwatch.timed_process([python, *words], folder, WANDB_MODE="disabled")

        # This also writes its bytecode, and brings its files into memory.
        versions = "from importlib.metadata import version as v; print(v('pobax'), v('jax'))"
        found = run("-c", f"import pobax.algos.ppo; {versions}").output.split()[-2:]
        print("pobax {} with JAX {}".format(*found))
        return [run(*POBAX.split(), "--total_steps", str(steps)).seconds for steps in lengths]


def pobax(options):
    if options.pobax is None:
        sys.exit("To compare with pobax, give its environment with --pobax. See --help.")
    lengths = [steps - steps % POBAX_BATCH for steps in (options.short_steps, options.steps)]
    short, long = pobax_seconds(options.pobax, lengths)
    if long < 1.2 * short:
        sys.exit(f"pobax took {short:.1f} s and {long:.1f} s: too close. Raise --steps.")
    theirs = (lengths[1] - lengths[0]) / (long - short)
    print(f"pobax: {short:.1f} s for {lengths[0]:,} steps, {long:.1f} s for {lengths[1]:,}")
    print(f"pobax: {theirs:,.0f} steps/s after {short - lengths[0] / theirs:.1f} s of start-up")

    # Before this process grows by compiling, since a child's peak memory starts from its parent's.
    cold, warm = cold_and_warm("tmaze-10", options.repeats)
    seconds, scores = show("rnac train tmaze-10, cold", cold)
    show("rnac train tmaze-10, warm", warm)
    print(f"Solved (a score of {SOLVED}) with {sum(s >= SOLVED for s in scores)} of {len(scores)}.")
    print(f"The cold command ends {long / seconds:.1f} times sooner than pobax's longer run.")

    algorithm = rn.RecNAC(width=32)
    with tempfile.TemporaryDirectory() as folder:
        rn.write_pomdp(rn.tmaze(10), path := Path(folder, "tmaze-10.pomdp"))
        compiling = stopwatch.compile_training(algorithm, path, options.steps)
        ours = stopwatch.training_rate(algorithm, path, options.steps, options.repeats)
    print(f"Rec-NAC: {ours:,.0f} steps/s after {compiling:.1f} s of compiling")
    print(f"Rec-NAC makes {ours / theirs:.0f} times pobax's steps a second.")


if __name__ == "__main__":
    parts = {"cache": cache, "pobax": pobax}
    parser = stopwatch.parser_for(__doc__, parts)
    parser.add_argument("--pobax", type=Path, metavar="VENV")
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--short-steps", type=int, default=10_240, help="pobax's other run length")
    stopwatch.run_parts(parser, parts)
