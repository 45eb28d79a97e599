"""The gated linear cell, the adaptive credit, and the choice of network."""

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from probes import StayOrQuit, chances, probe
from test_docs import BLOCK, ROOT

import rnac_jax as rn
from rnac_jax.networks.moments import Moments
from rnac_jax.storage.arrays import save_record
from rnac_jax.training import loop


def default_network(env, steps=10**6, **settings):
    algorithm = rn.RecNAC(**settings).prepare(env, steps)
    return jax.jit(algorithm.new_network)(jax.random.key(0), env)


@pytest.mark.parametrize(
    "env",
    [probe("cue"), probe("cue").replace(num_observations=90), StayOrQuit()],
    ids=["pairs", "many-observations", "vectors"],
)
def test_the_manuals_numpy_policy_plays_what_was_stored(env, tmp_path):
    random, network = np.random.default_rng(0), default_network(env, width=12)
    flat, unravel = ravel_pytree(network.weights)
    network = network.replace(weights=unravel(flat + 0.5 * random.normal(size=flat.shape)))
    seen = random.integers(3, size=9)
    if not env.spaces.discrete:  # the second component never varies
        sample = np.stack([random.normal(3, 0.1, (5, 4)), np.ones((5, 4))], axis=-1)
        network = network.replace(encoder=network.encoder.having_seen(sample))
        seen = random.normal(3, 1, (9, 2))
    save_record(tmp_path / "policy.safetensors", network)

    manual = {}
    exec(BLOCK.search((ROOT / "docs/how-to/numpy-policy.md").read_text())[3], manual)
    rebuilt = manual["Policy"](tmp_path, env.spaces.observations)
    steps = list(zip(random.integers(2, size=8), seen[1:], strict=True))
    memory = rebuilt.update(0, None, seen[0])
    for action, observation in steps:
        memory = rebuilt.update(memory, action, observation)
    found = rebuilt.probabilities(memory)
    assert 0.01 < abs(found[0] - 0.5) < 0.499
    np.testing.assert_allclose(found, chances(network, seen[0], *steps), atol=1e-4)


def share_recalled(network, observations, lag):
    """How often a linear read-out of a new network names the observation of `lag` steps ago."""
    history = rn.History.of(observations, np.random.default_rng(1).integers(4, size=4000))
    hiddens = np.asarray(jax.jit(rn.replay)(network, history)[1])[100:]
    wanted = np.roll(observations, lag)[100:]
    read_out = np.linalg.lstsq(hiddens[:3000], np.eye(4)[wanted[:3000]])[0]
    return np.mean((hiddens[3000:] @ read_out).argmax(axis=1) == wanted[3000:])


def test_a_new_network_is_a_delay_line_and_keeps_the_first_observation():
    env = rn.make_env("RepeatPreviousMedium-popgym")
    network, random = default_network(env, 15 * 10**6), np.random.default_rng(0)
    assert share_recalled(network, random.integers(4, size=4000), 20) > 0.8  # chance is 0.25

    observations = random.integers(4, size=(200, 800))
    histories = jax.vmap(rn.History.of)(observations, random.integers(4, size=(200, 800)))
    last = jax.jit(jax.vmap(lambda history: rn.replay(network, history)[1][-1]))(histories)
    slots = np.c_[np.asarray(last)[:, np.r_[:4, 128:132]], np.ones(200)]
    read_out = np.linalg.lstsq(slots, np.eye(4)[observations[:, 0]])[0]
    assert np.mean((slots @ read_out).argmax(axis=1) == observations[:, 0]) > 0.95


@pytest.mark.slow
@pytest.mark.optimised
def test_credit_is_short_only_where_actions_do_not_change_what_follows():
    """Both have noisy rewards. In one an action is paid at once, and in the other a step later."""

    def model(late):
        paid = np.array([[0, 1, 0, 1], [0, 1, 0, 1]]) if late else np.array([[0] * 4, [1] * 4])
        moves = np.array([[[0.5, 0, 0.5, 0]] * 4, [[0, 0.5, 0, 0.5]] * 4])
        moves = moves if late else np.full((2, 4, 4), 0.25)
        noise = np.array([-3, -3, 3, 3])
        return rn.from_dense(moves[0, 0], moves, np.ones((2, 4, 1)), paid + noise, 0.95)

    models = rn.stack_models([model(late=False), model(late=True)])
    algorithm = rn.RecNAC(width=4, step_size=0, adaptive_credit=True).prepare(model(False), 10**6)

    @jax.jit
    def mixture(env):
        seed = np.uint32(0)
        done = loop.advance(algorithm, env, seed, loop.begin(algorithm, env, seed), 0, 60, 1000)
        return done.state.credit.mixture

    at_once, later = (mixture(jax.tree.map(lambda x, n=n: x[n], models)) for n in (0, 1))
    assert at_once[0] > 0.6
    assert later[0] < 0.1
    np.testing.assert_allclose([at_once.sum(), later.sum()], 1, atol=1e-5)


@pytest.mark.slow
def test_the_discrepancy_is_the_gap_between_critics_of_two_trace_decays():
    env = probe("cue")
    algorithm = rn.RecNAC(width=4, discrepancy=2.0, trace_decay=0.85, critic_step_size=0.5)
    algorithm = algorithm.prepare(env, 10**4)
    plain = [algorithm.replace(discrepancy=None, trace_decay=x) for x in (0.85, 0.1)]

    @jax.jit
    def judge(key):
        state = algorithm.init(key, env)
        _, played = algorithm.collector.collect(key, state.collector, state.actor, env)
        _, played, whitening = algorithm.parts.preprocessing.apply(state.statistics, played, env, 0)

        def twice(learner):
            critic = learner.new_critic(key, env)
            for _ in range(2):
                critic, verdict = learner.criticise(critic, state.actor, played, 0.9, whitening)
            return verdict

        return twice(algorithm), *map(twice, plain)

    both, long, short = judge(jax.random.key(0))
    np.testing.assert_allclose(both.values, long.values, atol=1e-5)
    np.testing.assert_allclose(both.gap.values, (long.values - short.values)[:-1], atol=1e-5)
    np.testing.assert_allclose(both.gap.head, long.head - short.head, atol=1e-5)
    assert np.abs(both.gap.values).max() > 1e-3

    weights = [
        rn.train(algorithm.replace(discrepancy=x), env, steps=10**4).policy.weights.input
        for x in (0.0, 2.0)
    ]
    assert np.abs(weights[0] - weights[1]).max() > 1e-4
    with pytest.raises(ValueError, match="discrepancy needs the default critic"):
        rn.RecNAC(discrepancy=1.0, critic="adam").prepare(env, 10**4)


@pytest.mark.parametrize(
    ("settings", "name", "steps", "expected"),
    [
        ({}, "tiger", 10**8, ("lru", 32, 16)),
        ({}, "rocksample-4-4", 10**8, ("lru", 64, 32)),
        ({}, "RepeatFirstEasy-popgym", 10**5, ("lru", 64, 32)),
        ({}, "RepeatFirstEasy-popgym", 10**7, ("lru", 256, 32)),
        ({"activation": "tanh"}, "RepeatFirstEasy-popgym", 10**7, ("indrnn", 32, 0)),
        ({"flags": 0, "width": 8}, "tiger", 10**6, ("indrnn", 8, 0)),
        ({"readout": "frozen"}, "tiger", 10**6, ("indrnn", 32, 0)),
        ({"cell": "gru"}, "PositionOnlyPendulumEasy-popgym", 10**7, ("gru", 32, 32)),
    ],
)
def test_the_network_follows_the_task_the_budget_and_what_is_stated(
    settings, name, steps, expected
):
    ready = rn.RecNAC(**settings).prepare(rn.make_env(name), steps)
    assert (ready.cell, ready.width, ready.head_width) == expected


@pytest.mark.slow
def test_a_network_alone_may_be_wider_than_a_learners():
    env = rn.make_env("tiger")
    network = jax.eval_shape(lambda key: rn.make_network(key, env, 16_384), jax.random.key(0))
    assert network.weights.recurrent.shape == (16_384,)
    with pytest.raises(ValueError, match="width must be a whole number from 1 to 8,192"):
        rn.RecNAC(width=16_384).prepare(env, 1)


def test_late_batches_count_less_in_the_scaling_of_inputs():
    batches = np.random.default_rng(0).normal(size=(3, 5, 4, 2)) + np.arange(3).reshape(3, 1, 1, 1)
    weights, moments = (1, 0.25, 0.01), Moments.empty(2)
    for batch, weight in zip(batches, weights, strict=True):
        moments = moments.update(batch, weight)
    samples, each = batches.reshape(-1, 2), np.repeat(weights, 20)
    mean = np.average(samples, 0, each)
    np.testing.assert_allclose(moments.mean, mean, rtol=1e-5)
    np.testing.assert_allclose(moments.variance, np.average((samples - mean) ** 2, 0, each), 1e-5)


def test_ppo_takes_the_cell_and_an_odd_width():
    run = rn.train(rn.PPO(cell="lru", width=5), probe("cue"), steps=50_000)
    assert run.policy.width == 6
    assert np.nanmean(run.curve["value"][-5:]) > 0.6  # of 0.81; without a memory, 0


@pytest.mark.slow
def test_a_warm_start_keeps_its_policy_while_the_critic_learns_and_its_scaling_for_good():
    env, algorithm = StayOrQuit(prize=9.0), rn.RecNAC(width=4, sharpening=0)
    policy = default_network(env, width=4)
    sample = np.stack([np.random.default_rng(0).normal(3, 2, (5, 4)), np.zeros((5, 4))], axis=-1)
    policy = policy.replace(encoder=policy.encoder.having_seen(sample))
    early, late = (
        rn.train(algorithm, env, steps=iterations * 2048, start=policy).policy
        for iterations in (8, 12)
    )
    np.testing.assert_array_equal(early.weights.head, policy.weights.head)
    assert np.abs(late.weights.head).max() > 0
    assert late.encoder.moments.variance[0] == policy.encoder.moments.variance[0]
    assert late.encoder.moments.mean[0] == policy.encoder.moments.mean[0]
    assert late.encoder.moments.mean[1] != 0  # a component that had never varied is still open
