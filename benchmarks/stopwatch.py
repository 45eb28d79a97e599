"""What the speed benchmarks share: one core, named hardware, and compiling kept apart."""

import argparse
import os
import platform
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import jax

import rnac_jax as rn

_compilations = []


class Timing(NamedTuple):
    seconds: float
    result: Any


class Cost(NamedTuple):
    """The seconds of a warm `rn.train` call."""

    fixed: float
    step: float


class Process(NamedTuple):
    seconds: float
    megabytes: float  # its peak resident memory
    output: str


def parser_for(description, parts):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="PART")
    parser.add_argument("--repeats", type=int, default=3, help="of short timings, for a median")
    return parser


def run_parts(parser, parts):
    """Start again on one CPU core, name the machine, and run the parts asked for. Needs Linux."""
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no part {', '.join(unknown)}. The parts are {', '.join(parts)}.")
    wanted = {"JAX_PLATFORMS": "cpu", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    cores = os.sched_getaffinity(0)
    if len(cores) > 1 or wanted.items() - os.environ.items():
        os.sched_setaffinity(0, {min(cores)})  # threads that imports started would keep theirs
        os.execve(sys.executable, sys.orig_argv, os.environ | wanted)
    sys.stdout.reconfigure(line_buffering=True)
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(
        f"One core of {named[1] if named else platform.machine()}, load {os.getloadavg()[0]:.1f}; "
        f"Python {platform.python_version()}, JAX {jax.__version__}, rnac_jax {version('rnac_jax')}"
    )
    jax.monitoring.register_event_duration_secs_listener(_note_compilation)
    for part in options.parts:
        print()
        parts[part](options)


def timed(function, *arguments, **keywords):
    started = time.perf_counter()
    result = jax.block_until_ready(function(*arguments, **keywords))
    return Timing(time.perf_counter() - started, result)


def timed_warm(function, *arguments, **keywords):
    """`timed`, for a call that must compile nothing."""
    _compilations.clear()
    timing = timed(function, *arguments, **keywords)
    if _compilations:
        raise RuntimeError(f"a warm call compiled {', '.join(_compilations)}")
    return timing


def compile_training(algorithm, env, steps):
    """Compile what a run of `steps` needs, by running its first iteration. Returns the seconds."""
    return timed(rn.train, algorithm.prepare(rn.make_env(env), steps), env, steps=1).seconds


def timed_training(algorithm, env, steps, seed=0):
    """A whole warm `rn.train` call. A file gets a new path each time, so it is really read."""
    with tempfile.TemporaryDirectory() as folder:
        env = shutil.copy(env, folder) if isinstance(env, Path) else env
        return timed_warm(rn.train, algorithm, env, steps=steps, seed=seed)


def training_rate(algorithm, env, steps, repeats):
    """The median steps a second of warm runs."""
    timings = (timed_training(algorithm, env, steps, seed) for seed in range(repeats))
    return statistics.median(run.curve["steps"][-1] / seconds for seconds, run in timings)


def training_cost(algorithm, env, seconds=2.0):
    """From a run of one iteration and one of about `seconds`, for a prepared algorithm."""
    each = algorithm.steps_per_iteration
    one, few = (timed_training(algorithm, env, count * each).seconds for count in (1, 5))
    count = int(min(max(10, 4 * seconds / max(few - one, 1e-3)), 1000))
    step = (timed_training(algorithm, env, count * each).seconds - one) / ((count - 1) * each)
    return Cost(one - each * step, step)


def timed_process(words, folder, **variables):
    """Run a command in `folder` as a user would: with bytecode, and no JAX settings but the CPU."""
    dropped = ("JAX_", "XLA_", "PYTHONDONTWRITEBYTECODE")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    variables = kept | {"JAX_PLATFORMS": "cpu"} | variables
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        child = subprocess.Popen(words, cwd=folder, env=variables, stdout=output, stderr=errors)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if status:
            sys.exit(f"{errors.read()}\n{' '.join(map(str, words))} failed")
        return Process(seconds, usage.ru_maxrss * 1024 / 1e6, output.read())


def _note_compilation(event, _seconds, **about):
    if event.endswith("backend_compile_duration"):
        _compilations.append(str(about.get("fun_name")))
