"""Experiment 4: memoryless TD, m-step TD and Rec-TD, for the uniform policy in the cheese maze."""

from functools import partial

import critics
import jax
from reporting import Panel, Row, power_law, run

import rnac_jax as rn
from rnac_jax.analysis import theory

HORIZON = 50
PANELS = {
    "observation": Panel("Against Q given the last observation", "lookahead m", "RMS error"),
    "history": Panel("Against Q given the whole history", "lookahead m", "error $R_T$"),
}


@partial(jax.jit, static_argnames=("samples", "lookahead"))
def sampled_td(key, policy, model, samples, lookahead):
    """Algorithm 3.1 on one-hot features of (y, u), with Theorem 4.1's step size."""
    data = rn.visitation_samples(key, policy, model, samples, lookahead)
    return rn.m_step_td(policy.controller, data, samples**-0.5)


@jax.jit
def history_error(table, data, truth):
    estimates = table.reshape(-1, truth.shape[-1])[data.history.observation]
    return theory.critic_error(estimates, truth, data.history, data.weight)


def measure(tiny):
    model = rn.make_env("cheese", discount=critics.DISCOUNT)
    policy, keys = critics.uniform_policy(model), jax.random.split(jax.random.key(0), 8)
    keys, lookaheads = (keys[:2], (1, 16)) if tiny else (keys[:5], (1, 2, 4, 8, 16, 32))
    samples, iterations = (1000, 64) if tiny else (200_000, 50_000)
    tests = [critics.held_out(key, model, HORIZON) for key in keys]
    aliasing_error, fixed_point = (
        jax.jit(theory.aliasing_error),
        jax.jit(theory.td_fixed_point, static_argnums=2),
    )

    limits = []
    for m in lookaheads:
        limit = fixed_point(policy, model, m)
        limits.append(
            Row("observation", "its fixed point", m, 0, aliasing_error(policy, model, limit))
        )
        for seed, (key, test) in enumerate(zip(keys, tests, strict=True)):
            table = sampled_td(key, policy, model, samples, m)
            yield Row("observation", "m-step TD", m, seed, aliasing_error(policy, model, table))
            yield Row("history", "m-step TD", m, seed, history_error(table, *test))
            yield Row("history", "its fixed point", m, seed, history_error(limit, *test))
    yield from limits + power_law(limits, "$γ^{m/2}$", lambda m: critics.DISCOUNT ** (m / 2))

    for seed, (key, test) in enumerate(zip(keys, tests, strict=True)):
        critic = critics.train(key, model, width=64, iterations=iterations, horizon=HORIZON)
        error = critics.error(critic, *test)
        yield from (Row("history", "Rec-TD (has no m)", m, seed, error) for m in lookaheads)


if __name__ == "__main__":
    run(__file__, __doc__, measure, PANELS)
