"""Benchmarks as tables and as a plot. Several are compared with the first."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rnac_jax.benchmarking.results import Benchmark, Size
from rnac_jax.training.plots import save_figure
from rnac_jax.training.tables import columns

_HEADINGS = "compile", "time", "spread", "steps/s", "memory", "arithmetic", "bandwidth", "error"
_CEILINGS = {"operations_per_second": "FLOP/s", "bytes_per_second": "B/s"}


def table(benchmark: Benchmark) -> str:
    """The setup in two lines, and a line for each row."""
    setup = benchmark.setup
    ceilings = " and ".join(_si(setup[name], unit) for name, unit in _CEILINGS.items())
    lines = [[row.part, *map(str, row.size), *_cells(row)] for row in benchmark.rows]
    network = f", {setup['network']}" if "network" in setup else ""  # 0.2.0's files name none
    return (
        "{device} (CPU cores: {cores}), jax {jax}, {precision} precision, {env}".format(**setup)
        + f"{network}\n"
        + f"Measured ceilings: {ceilings}\n\n"
        + columns([["part", *Size._fields, *_HEADINGS], *lines], left=1)
    )


def compare(benchmarks: Mapping[str, Benchmark]) -> list[dict[str, Any]]:
    """For each row that a later benchmark shares with the first, how many times quicker it is.

    `clear` says that their samples do not overlap.
    """
    (_, first), *others = benchmarks.items()
    base = {(row.part, row.size): row for row in first.rows}
    return [
        {"name": name, "part": row.part, "size": row.size._asdict()}
        | _against(base[row.part, row.size], row)
        for name, other in others
        for row in other.rows
        if (row.part, row.size) in base
    ]


def comparison_table(benchmarks: Mapping[str, Benchmark]) -> str:
    """How the setups differ, and then the rows of `compare`."""
    setups = [benchmark.setup for benchmark in benchmarks.values()]
    differing = [
        [
            key,
            *(_si(s[key], _CEILINGS[key]) if key in _CEILINGS else str(s.get(key)) for s in setups),
        ]
        for key in setups[0]
        if any(setup.get(key) != setups[0][key] for setup in setups)
    ]
    lines = [["file", "part", *Size._fields, "speed-up", "compile speed-up", "memory ratio"]]
    for row in compare(benchmarks):
        cells = [row["status"]]
        if row["status"] == "ok":
            mark = "" if row["clear"] else "~"
            cells = [
                f"{mark}{row['speed_up']:.2f}",
                *(f"{row[n]:.2f}" for n in ("compile_speed_up", "memory_ratio")),
            ]
        lines.append([row["name"], row["part"], *map(str, row["size"].values()), *cells])
    if len(lines) == 1:
        raise ValueError("these benchmarks have no part and size in common.")
    legend = f"Against {next(iter(benchmarks))}. A ~ marks a difference within the samples' spread."
    return "\n\n".join(
        [columns([["", *benchmarks], *differing], left=99), columns(lines, 2), legend]
    )


def draw(path: Path, benchmarks: Mapping[str, Benchmark]) -> None:
    """Steps a second against each varied size, with a colour a part and a style a benchmark."""
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    rows = [row for benchmark in benchmarks.values() for row in benchmark.rows]
    base, parts = rows[0].size, list(dict.fromkeys(row.part for row in rows))
    varied = [axis for axis in Size._fields if len({getattr(r.size, axis) for r in rows}) > 1]
    figure = Figure(figsize=(3 + 2.6 * max(1, len(varied)), 4.2), layout="constrained")
    panels = figure.subplots(1, max(1, len(varied)), sharey=True, squeeze=False)[0]
    styles = [("-", "o"), ("--", "s"), (":", "^"), ("-.", "D")] * len(benchmarks)
    for axis, panel in zip(varied or ["width"], panels, strict=True):
        panel.set(xscale="log", yscale="log", xlabel=axis)
        ticks = set()
        for benchmark, (line, marker) in zip(benchmarks.values(), styles, strict=False):
            for index, part in enumerate(parts):
                points = sorted(
                    (getattr(row.size, axis), row.steps_per_second)
                    for row in benchmark.rows
                    if (row.part, row.status) == (part, "ok")
                    and row.size._replace(**{axis: getattr(base, axis)}) == base
                )
                ticks |= {size for size, _ in points}
                panel.plot(
                    *zip(*points, strict=True), color=f"C{index}", ls=line, marker=marker, ms=4
                )
        panel.set_xticks(sorted(ticks), map(str, sorted(ticks)))
        panel.set_xticks([], minor=True)
        panel.grid(axis="y", alpha=0.3)
    panels[0].set_ylabel("steps a second")
    keys = [Line2D([], [], color=f"C{index}", label=part) for index, part in enumerate(parts)]
    for (name, benchmark), (line, marker) in zip(benchmarks.items(), styles, strict=False):
        lines = name[-30:], benchmark.setup["device"][:30], f"jax {benchmark.setup['jax']}"
        label = "\n".join(lines).replace("$", r"\$")
        keys.append(Line2D([], [], color="k", ls=line, marker=marker, ms=4, label=label))
    figure.legend(handles=keys, loc="outside right upper", fontsize="small", frameon=False)
    save_figure(path, figure)


def _cells(row: Any) -> list[str]:
    memory = "-" if row.peak_bytes is None else _si(row.peak_bytes, "B")
    error = "-" if row.error is None else f"{row.error:.0e}"
    if row.status != "ok":
        return ["-", row.status, "-", "-", memory, "-", "-", error]
    shares = ("-" if s is None else f"{s:.1%}" for s in (row.arithmetic_share, row.bandwidth_share))
    spread = f"±{(row.slowest - row.fastest) / 2 / row.seconds:.0%}"
    speed = _si(row.seconds, "s"), spread, _si(row.steps_per_second, "")
    return [f"{row.compile_seconds:.2f} s", *speed, memory, *shares, error]


def _against(old: Any, new: Any) -> dict[str, Any]:
    if (old.status, new.status) != ("ok", "ok"):
        return {"status": f"{old.status} → {new.status}"}
    return {
        "status": "ok",
        "speed_up": new.steps_per_second / old.steps_per_second,
        "clear": new.slowest < old.fastest or old.slowest < new.fastest,
        "compile_speed_up": old.compile_seconds / new.compile_seconds,
        "memory_ratio": new.peak_bytes / old.peak_bytes,
    }


def _si(value: float, unit: str) -> str:
    from matplotlib.ticker import EngFormatter

    return EngFormatter(unit)(float(f"{value:.3g}"))
