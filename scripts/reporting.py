"""What the six experiments share: a command line, intervals over seeds, a CSV and a figure."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

THEORY = "theory: "  # a series whose name starts so is drawn dashed


class Row(NamedTuple):
    """One measurement."""

    panel: str
    series: str
    x: float
    seed: int
    value: float


class Panel(NamedTuple):
    """One pair of axes."""

    title: str
    xlabel: str
    ylabel: str
    xscale: str = "log"
    yscale: str = "log"
    top: float | None = None


def run(script: str, doc: str, measure: Callable[[bool], Iterable[Row]], panels: dict[str, Panel]):
    """Be the experiment's command. `measure` is told whether to keep it tiny."""
    parser = argparse.ArgumentParser(description=doc)
    parser.add_argument("--out", type=Path, default=Path("results"), help="the folder to write to")
    parser.add_argument("--tiny", action="store_true", help="a few seconds' worth, as a check")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    path = options.out / Path(script).stem
    table = summarise(measure(options.tiny))
    table.to_csv(path.with_suffix(".csv"), index=False, float_format="%.5g")
    draw(table, panels).savefig(path.with_suffix(".png"), dpi=80)
    print(f"Wrote {path}.csv and {path}.png")


def power_law(rows: Sequence[Row], name: str, shape: Callable[[float], float]) -> list[Row]:
    """A predicted rate. The theorems leave its constant open, so it starts where `rows` do."""
    table = summarise(rows)
    scale = table["mean"].iloc[0] / shape(table["x"].iloc[0])
    return [Row(rows[0].panel, THEORY + name, x, 0, scale * shape(x)) for x in table["x"].unique()]


def summarise(rows: Iterable[Row]) -> pd.DataFrame:
    """The mean over seeds of each point, with Student's 95% interval."""
    frame = pd.DataFrame(row._replace(value=float(row.value)) for row in rows)
    if frame["value"].isna().any():
        raise ValueError(f"some measurements are NaN:\n{frame[frame['value'].isna()]}")
    groups = frame.groupby(["panel", "series", "x"], sort=False)["value"]
    table = groups.agg(mean="mean", error="sem", seeds="count").reset_index()
    half = (table.pop("error") * stats.t.ppf(0.975, table["seeds"] - 1)).fillna(0)
    return table.assign(low=table["mean"] - half, high=table["mean"] + half)


def draw(table: pd.DataFrame, panels: dict[str, Panel]) -> Figure:
    figure = Figure(figsize=(5.2 * len(panels), 4.6), layout="constrained")
    for index, (name, panel) in enumerate(panels.items()):
        axes, colour = figure.add_subplot(1, len(panels), index + 1), "0.4"
        points = table[table["panel"] == name]
        for series, line in points.groupby("series", sort=False):
            if series.startswith(THEORY):  # in the colour of the series that it follows
                axes.plot(line["x"], line["mean"], "--", color=colour, lw=1, label=series)
                continue
            style = "o-" if len(line) < 16 else "-"
            colour = axes.plot(line["x"], line["mean"], style, ms=3, label=series)[0].get_color()
            low = line["low"].clip(lower=line["mean"] / 10 if panel.yscale == "log" else None)
            axes.fill_between(line["x"], low, line["high"], color=colour, alpha=0.15, lw=0)
        axes.set(**{key: value for key, value in panel._asdict().items() if key != "top"})
        if panel.top is not None:
            axes.set_ylim(points["mean"].min() / 2, panel.top)
        if points["x"].nunique() < 10:
            ticks = points["x"].unique()
            axes.set_xticks(ticks, [f"{tick:,.0f}" for tick in ticks])
            axes.set_xticks([], minor=True)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=3, fontsize=8)
    return figure
