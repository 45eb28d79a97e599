"""`rnac train tiger` from start to end on one core, with a cold cache and a warm one.

    python benchmarks/speed_command.py [--beside OTHER/bin/rnac]

`--beside` times another installation too, such as an earlier release.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

import stopwatch

RNAC = Path(sys.executable).with_name("rnac")


def rnac_train(words, cache, command=RNAC):
    with tempfile.TemporaryDirectory() as folder:
        words = [command, "train", *map(str, words), "--json"]
        return stopwatch.timed_process(words, folder, XDG_CACHE_HOME=cache)


def cold_and_warm(env, repeats, command=RNAC):
    """Processes of each kind, a pair for each seed. The cache is empty at a cold one's start."""
    with tempfile.TemporaryDirectory() as cache:
        rnac_train([env], cache, command)  # writes the bytecode and font list of an installation
        pairs = []
        for seed in range(repeats):
            Path(cache, "rnac_jax").rename(Path(cache, f"used-{seed}"))
            pairs.append([rnac_train([env, "--seed", seed], cache, command) for _ in range(2)])
    return zip(*pairs, strict=True)


def show(label, processes):
    seconds = statistics.median(process.seconds for process in processes)
    scores = [json.loads(process.output)["score"] for process in processes]
    print(
        f"{label}: {seconds:.2f} s, peak {max(process.megabytes for process in processes):.0f} MB, "
        f"scores {' '.join(f'{score:.3f}' for score in scores)}"
    )


def cache(options):
    for command in (RNAC, *options.beside):
        cold, warm = cold_and_warm("tiger", options.repeats, command.absolute())
        show(f"{command}, cold", cold)
        show(f"{command}, warm", warm)


if __name__ == "__main__":
    parts = {"cache": cache}
    parser = stopwatch.parser_for(__doc__, parts)
    parser.add_argument("--beside", type=Path, nargs="*", default=[], metavar="RNAC")
    stopwatch.run_parts(parser, parts)
