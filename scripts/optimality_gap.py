"""Experiment 6: Rec-NAC's distance from the optimum in the cheese maze, with FS-NAC beside it."""

import jax
from reporting import Panel, Row, run

import rnac_jax as rn

FINITE_STATE = {
    "FSNAC.paper(), n = 0": rn.FSNAC.paper(window=0),
    "FSNAC.paper(), n = 1": rn.FSNAC.paper(window=1),
    "FSNAC(), n = 1": rn.FSNAC(window=1),
}
PANELS = {
    "width": Panel("Widths, at horizon 15", "iterations", "optimum − value", "linear", "linear"),
    "horizon": Panel("Horizons, at width 64", "iterations", "optimum − value", "linear", "linear"),
}


@jax.jit
def iterate(key, algorithm, state, model, progress):
    return algorithm.step(key, state, model, progress)[0]


@jax.jit
def value(key, policy, model):
    if isinstance(policy, rn.FiniteStatePolicy):
        return rn.exact_value(policy, model)
    return rn.estimate(key, policy, model, episodes=512, horizon=150).value


def values(algorithm, model, seed, iterations, every):
    """The value at first and after every few iterations."""
    steps = iterations * algorithm.prepare(model, 1).steps_per_iteration
    algorithm = algorithm.prepare(model, steps)
    init_key, value_key, *keys = jax.random.split(jax.random.key(seed), iterations + 2)
    state = jax.jit(type(algorithm).init)(algorithm, init_key, model)
    for done in range(iterations + 1):
        if done % every == 0:
            yield done, value(value_key, algorithm.policy(state, model), model)
        if done < iterations:
            state = iterate(keys[done], algorithm, state, model, done / iterations)


def measure(tiny):
    model = rn.make_env("cheese")
    optimum = rn.bounds(model).lower  # the two bounds meet on this model
    seeds, iterations, every = (range(2), 6, 6) if tiny else (range(4), 400, 50)
    sizes = [(64, 15)] if tiny else [(16, 15), (32, 15), (64, 15), (64, 5), (64, 30)]
    for width, horizon in sizes:
        algorithm = rn.RecNAC.paper(width=width, horizon=horizon)
        for seed in seeds:
            for done, found in values(algorithm, model, seed, iterations, every):
                if horizon == 15:
                    yield Row("width", f"Rec-NAC, m = {width}", done, seed, optimum - found)
                if width == 64:
                    yield Row("horizon", f"Rec-NAC, T = {horizon}", done, seed, optimum - found)
    for name in list(FINITE_STATE)[: 1 if tiny else None]:
        for seed in seeds:
            for done, found in values(FINITE_STATE[name], model, seed, iterations, every):
                yield Row("width", name, done, seed, optimum - found)


if __name__ == "__main__":
    run(__file__, __doc__, measure, PANELS)
