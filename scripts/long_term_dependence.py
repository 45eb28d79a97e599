"""Experiment 2: sensitivities and Rec-TD's error against the horizon, around α_m ϱ₁ = 1."""

import critics
import jax
from reporting import THEORY, Panel, Row, run

from rnac_jax.analysis import theory

WIDTH = 64
RADII = (0.4, 100.0)  # so α_m = α + 0.05
PANELS = {
    "sensitivity": Panel(
        "The most sensitive unit and history", "step t", "largest ‖∇H‖", "linear", top=1e6
    ),
    "error": Panel("Rec-TD after 4,096 iterations", "horizon T", "error $R_T$"),
}


@jax.jit
def largest_sensitivities(critic, histories):
    return jax.vmap(theory.sensitivities, (None, 1))(critic, histories).max(axis=(0, 2))


def measure(tiny):
    seeds, iterations = (range(2), 64) if tiny else (range(8), 4096)
    horizons = (16,) if tiny else (4, 8, 16, 32, 64)
    for scale in (0.45, 1.45) if tiny else (0.45, 0.85, 1.15, 1.45, 1.95):
        gain = theory.memory_gain(scale, RADII[0], WIDTH)
        series = f"$α_m ϱ_1$ = {gain:.1f}"
        for seed in seeds:
            key, model = critics.random_task(seed)
            for horizon in horizons:
                size = {"width": WIDTH, "iterations": iterations, "horizon": horizon}
                critic = critics.train(key, model, scale=scale, radii=RADII, **size)
                data, truth = critics.held_out(key, model, horizon)
                yield Row("error", series, horizon, seed, critics.error(critic, data, truth))
            for step, size in enumerate(largest_sensitivities(critic, data.history).tolist()):
                yield Row("sensitivity", series, step, seed, size)
        for step, size in enumerate(theory.sensitivity_bound(gain, horizons[-1] + 1).tolist()):
            yield Row("sensitivity", f"{THEORY}bound at {gain:.1f}", step, 0, size)


if __name__ == "__main__":
    run(__file__, __doc__, measure, PANELS)
