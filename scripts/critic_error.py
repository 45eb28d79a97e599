"""Experiment 1: Rec-TD's error against iterations and width, on random POMDPs."""

import critics
from reporting import Panel, Row, power_law, run

HORIZON = 40
PANELS = {
    "iterations": Panel("At width 64", "iterations K", "error $R_T$"),
    "width": Panel("After 16,384 iterations", "width m", "error $R_T$"),
}


def measure(tiny):
    seeds = range(2 if tiny else 8)
    budgets = (16, 256) if tiny else (64, 256, 1024, 4096, 16384, 65536)
    widths, longest = ((64,), 256) if tiny else ((4, 16, 64, 256), 16384)

    def errors(panel, x, **size):
        for seed in seeds:
            key, model = critics.random_task(seed)
            critic = critics.train(key, model, horizon=HORIZON, **size)
            test = critics.held_out(key, model, HORIZON)
            yield Row(panel, "Rec-TD", x, seed, critics.error(critic, *test))

    rows = [row for k in budgets for row in errors("iterations", k, width=64, iterations=k)]
    yield from rows + power_law(rows, "1/√K", lambda k: k**-0.5)
    rows = [row for m in widths for row in errors("width", m, width=m, iterations=longest)]
    yield from rows + power_law(rows, "1/√m", lambda m: m**-0.5)


if __name__ == "__main__":
    run(__file__, __doc__, measure, PANELS)
