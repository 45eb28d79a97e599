"""`rnac bench`."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

from rnac_jax.cli.options import whole_numbers
from rnac_jax.cli.output import JsonFlag, progress, show


def _sizes(meaning: str) -> Any:
    return typer.Option(metavar="N,N", show_default=False, help=meaning)


def bench(
    saved: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE.json]...", help="Saved results to compare with the first."),
    ] = None,
    parts: Annotated[
        str,
        typer.Option(
            metavar="A,B",
            show_default=False,
            help="Of rollout, forward, backward, critic, rec-td, solve, update, iteration, sweep.",
        ),
    ] = "",
    width: Annotated[str, _sizes("Hidden units.")] = "",
    horizon: Annotated[str, _sizes("Steps in a trajectory.")] = "",
    batch: Annotated[str, _sizes("Trajectories in an iteration.")] = "",
    runs: Annotated[str, _sizes("Runs side by side. A sweep is timed at each above 1.")] = "",
    env: Annotated[str, typer.Option(metavar="NAME", help="The environment.")] = "tmaze-10",
    cell: Annotated[
        str | None, typer.Option(metavar="NAME", help="In place of lru: indrnn, gru or lstm.")
    ] = None,
    algorithm: Annotated[
        str,
        typer.Option(
            metavar="MODULE:NAME", help="A function that returns a RecNAC with your own network."
        ),
    ] = "rec-nac",
    precision: Annotated[
        str, typer.Option(metavar="default|high|highest", help="Of matrix products.")
    ] = "default",
    x64: Annotated[bool, typer.Option("--x64", help="Compute in float64.")] = False,
    seconds: Annotated[float, typer.Option(help="How long to time each part for.")] = 0.2,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.json",
            help="Where the results go, with a .png beside them. By default, bench/DATE-TIME.json.",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Check and time the parts of training on this device, or compare saved results.

    The first value of each size makes the base, and each further value is tried with the other
    sizes at their base. With no options, it times every part at Rec-NAC's default sizes and a whole
    iteration at larger ones, in about a minute.
    """
    import jax

    from rnac_jax.benchmarking import display, running
    from rnac_jax.benchmarking.results import Benchmark
    from rnac_jax.training.naming import make_algorithm, named_env

    path = out or Path("bench", time.strftime("%Y%m%d-%H%M%S.json"))
    if saved:
        _show_saved(saved, path.with_suffix(".png"), as_json)
        return
    if path.suffix != ".json":
        raise ValueError(f"--out takes a file's name that ends in .json, got {path}.")
    if path.exists():
        raise ValueError(f"{path} exists already. Remove it, or choose another name.")
    typed = {"width": width, "horizon": horizon, "batch": batch, "runs": runs}
    options: Any = {name: whole_numbers(f"--{name}", text) for name, text in typed.items()}
    options |= {
        "algorithm": make_algorithm(algorithm, **{"cell": cell} if cell else {}),
        "parts": parts.replace(",", " ").split(),
        "precision": precision,
        "seconds": seconds,
    }

    def keep(so_far: Benchmark, total: int) -> None:
        so_far.save(path)
        update(len(so_far.rows), total, "")

    with progress("timings") as update, jax.enable_x64(x64 or jax.config.read("jax_enable_x64")):
        result = running.bench(named_env(env), **options, callback=keep)
    picture = path.with_suffix(".png")
    display.draw(picture, {path.stem: result})
    show(result.to_json(), f"{display.table(result)}\n\nSaved as {path} and {picture}.", as_json)
    if any(row.status == "wrong result" for row in result.rows):
        raise FloatingPointError("some results on this device differ from their references.")


def _show_saved(paths: list[Path], picture: Path, as_json: bool) -> None:
    from rnac_jax.benchmarking import display
    from rnac_jax.benchmarking.results import load_benchmark

    benchmarks = {str(path): load_benchmark(path) for path in paths}
    first, *others = benchmarks.values()
    text = display.comparison_table(benchmarks) if others else display.table(first)
    picture.parent.mkdir(parents=True, exist_ok=True)
    display.draw(picture, benchmarks)
    setups = {name: benchmark.setup for name, benchmark in benchmarks.items()}
    result = {"setups": setups, "rows": display.compare(benchmarks)} if others else first.to_json()
    show(result, f"{text}\n\nThe plot is {picture}.", as_json)
