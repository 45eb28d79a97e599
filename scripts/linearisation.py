"""Experiment 3: the distance between the IndRNN and its linearisation, against width."""

from functools import partial

import critics
import jax
import jax.numpy as jnp
from reporting import Panel, Row, power_law, run

from rnac_jax import Radii, make_network
from rnac_jax.analysis import theory

HORIZON = 30
RADII = {"small": Radii(0.1, 1.0), "preset": Radii(2.0, 20.0)}
PANELS = {
    name: Panel(f"On the edge of the ball ρ = ({w:g}, {u:g})", "width m", "|F − linearised F|")
    for name, (w, u) in RADII.items()
}


@partial(jax.jit, static_argnames="width")
def distances(key, model, histories, radii, width):
    """At a random point of the ball's edge, and at the worst of 32 such points for each unit."""
    network_key, edge_key = jax.random.split(key)
    network = make_network(network_key, model, width)

    def errors(key):
        weights = theory.boundary_point(key, network.weights, radii)
        along = jax.vmap(theory.linearisation_errors, (None, None, 1))
        return along(network, weights, histories)[:, -1]

    parts = jax.lax.map(errors, jax.random.split(edge_key, 32))  # [point, history, unit]
    return jnp.abs(parts.sum(axis=2)).mean(), parts.max(axis=0).sum(axis=1).mean()


def measure(tiny):
    seeds, widths = (range(2), (64, 1024)) if tiny else (range(8), [4**k for k in range(2, 9)])
    for panel, radii in RADII.items():
        typical, worst = [], []
        for seed in seeds:
            key, model = critics.random_task(seed)
            data, _ = critics.held_out(key, model, HORIZON)
            histories = jax.tree.map(lambda leaf: leaf[:, :4], data.history)
            for width in widths:
                found = distances(key, model, histories, radii, width)
                typical.append(Row(panel, "a random direction", width, seed, found[0]))
                worst.append(Row(panel, "each unit's worst direction", width, seed, found[1]))
        yield from worst + power_law(worst, "1/√m", lambda m: m**-0.5) + typical


if __name__ == "__main__":
    run(__file__, __doc__, measure, PANELS)
