"""Rec-NAC against NumPy transcriptions, and against every history of a tiny POMDP."""

from typing import NamedTuple

import dense_default
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import transcription
from jax.flatten_util import ravel_pytree
from transcription import Ball, Episode, Net, every_history

import rnac_jax as rn
from rnac_jax.algorithms.rec_nac import conjugate_gradient as cg
from rnac_jax.algorithms.rec_nac.rec_npg import Problem
from rnac_jax.distributions.categorical import Categorical
from rnac_jax.networks.weights import Weights, project

pytestmark = pytest.mark.usefixtures("x64")

DEPTH, ACTIONS = 3, 2


def as_theta(weights):
    return np.column_stack([weights.recurrent, np.transpose(weights.input)])


def as_weights(theta):
    return Weights(theta[:, 0], theta[:, 1:].T)


def as_net(network):
    signs = np.asarray(network.head.signs)
    return Net(as_theta(network.weights), signs, network.spaces.actions, network.cell.activation)


def episodes_of(batch, scale=1.0):
    """The first episode of each trajectory."""
    history, rewards, ends = jax.device_get((batch.history, batch.reward, batch.terminated))
    for lane, ended in enumerate(ends.T):
        pairs = list(zip(history.observation[:, lane], history.action[:, lane], strict=True))
        length = ended.argmax() + 1 if ended.any() else len(pairs)
        yield Episode(pairs[:length], list(rewards[:length, lane] / scale))


def model_that_may_end():
    """Three actions, and a last state that ends the episode."""
    random = np.random.default_rng(0)
    moves = random.dirichlet([2, 2, 2, 1], (3, 4))
    reward = 3 * random.normal(size=(3, 4))
    moves[:, -1], reward[:, -1] = [0, 0, 0, 1], 0
    return rn.from_dense([0.5, 0.3, 0.2, 0], moves, random.dirichlet([1, 1], (3, 4)), reward, 0.9)


def model_of_three_steps():
    """Two hidden states at each of three steps, and then the end."""
    random = np.random.default_rng(1)
    moves, reward = np.zeros((ACTIONS, 7, 7)), np.zeros((ACTIONS, 7))
    moves[:, :2, 2:4] = moves[:, 2:4, 4:6] = [[[0.9, 0.1], [0.1, 0.9]], [[0.2, 0.8], [0.7, 0.3]]]
    moves[:, 4:, 6], reward[:, :6] = 1, random.uniform(-1, 1, (ACTIONS, 6))
    seen = np.tile(np.resize([[0.85, 0.15], [0.2, 0.8]], (7, 2)), (ACTIONS, 1, 1))
    return rn.from_dense([0.6, 0.4, 0, 0, 0, 0, 0], moves, seen, reward, 0.8)


@pytest.mark.slow
@pytest.mark.accelerator
@pytest.mark.parametrize("activation", ["tanh", "sigmoid"])
def test_the_paper_preset_matches_a_numpy_transcription(activation):
    env = model_that_may_end()
    sizes = {"width": 8, "horizon": 6, "batch": 20, "actor_batch": 12}
    numbers = {"recurrent_radius": 0.05, "input_radius": 0.15, "step_size": 5.0}
    # These steps are long enough to reach the edge of each ball.
    critic_step, solver_step = {"tanh": (0.1, 5.0), "sigmoid": (0.3, 150.0)}[activation]
    numbers |= {"critic_step_size": critic_step, "solver_step_size": solver_step}
    algorithm = rn.RecNAC.paper(activation=activation, **sizes, **numbers).prepare(env, 1)
    radii = tuple(algorithm.radii)

    @jax.jit
    def iterate(key, state):
        play_key, key = jax.random.split(key)
        played = algorithm.collector.collect(play_key, state.collector, state.actor, env)[1]
        after = algorithm.learn(key, state, env, played, np.float64(0.5))[0]
        return after, played.batch, algorithm.new_critic(key, env).network

    state = jax.jit(algorithm.init)(jax.random.key(0), env)
    actor, scale, hits = as_net(state.actor), 0, set()
    for number in range(3):  # only the first policy is uniform
        state, batch, fresh = iterate(jax.random.key(number + 1), state)
        scale = max(scale, np.abs(batch.reward).max())
        episodes = list(episodes_of(batch, scale))
        assert {len(pairs) - len(rewards) for pairs, rewards in episodes} == {0, 1}  # some end
        for lane, (pairs, _) in enumerate(episodes):
            chances = [actor.policy(pairs[:t], seen)[0] for t, (seen, _) in enumerate(pairs)]
            drawn_from = np.asarray(batch.probabilities)[: len(pairs), lane]
            np.testing.assert_allclose(drawn_from, chances, rtol=0, atol=1e-9)

        critic = as_net(fresh)
        balls = Ball(critic.theta, radii), Ball(0 * actor.theta, radii)
        critic = transcription.rec_td(critic, episodes[:20], 0.9, critic_step, balls[0])
        omega = transcription.compatible_sgd(
            actor, critic, episodes[20:], 0.9, solver_step, balls[1]
        )
        actor = actor._replace(theta=actor.theta + 5 * omega)

        assert np.abs(omega).max() > 1e-5
        hits.update((index, part) for index, ball in enumerate(balls) for part in ball.hits)
        for ours, theirs in ((state.critic.network, critic), (state.actor, actor)):
            np.testing.assert_allclose(as_theta(ours.weights), theirs.theta, rtol=0, atol=1e-9)
    assert hits == {(ball, part) for ball in (0, 1) for part in "WU"}  # the projections acted


@pytest.mark.accelerator
def test_the_default_matches_a_dense_transcription():
    env, count = model_that_may_end(), 6
    algorithm = rn.RecNAC(width=8, head_width=2, horizon=40, batch=6, fisher_batch=2, damping=0.05)
    algorithm = algorithm.prepare(env, 10**7)  # a long run has every part

    @jax.jit
    def iterate(key, state, progress):
        collector, played = algorithm.collector.collect(key, state.collector, state.actor, env)
        return algorithm.learn(key, state._replace(collector=collector), env, played, progress)[
            0
        ], played

    state = jax.jit(algorithm.init)(jax.random.key(0), env)
    dense = dense_default.Learner(algorithm, *jax.tree.leaves(jax.device_get(state.actor.weights)))
    shortened = []
    for number in range(count):
        state, played = jax.device_get(iterate(jax.random.key(number), state, number / count))
        history, start = jax.tree.map(np.array, played.batch.history), dense.theta
        dense.update(history, np.array(played.before[0]), played.batch.reward, 0.9, number / count)
        shortened.append(dense.shortened > 1)
        assert np.abs(dense.theta - start).max() > 1e-2
        np.testing.assert_allclose(ravel_pytree(state.actor.weights)[0], dense.theta, atol=1e-6)
        np.testing.assert_allclose(state.critic[:, 0], dense.critics[-1], atol=1e-6)
        np.testing.assert_allclose(state.credit.mixture, dense.mixture, atol=1e-12)
    assert dense.mixture[-1] < 0.99  # a shorter horizon had a part
    assert any(shortened) and not all(shortened)  # both of the trust region's limits acted


@pytest.mark.parametrize("activation", ["tanh", "sigmoid"])
def test_symmetric_initialisation_follows_its_definition_and_gives_zero(activation):
    env, random = model_that_may_end(), np.random.default_rng(0)
    actions = random.integers(3, size=20)
    history = rn.History.of(random.integers(3, size=20), actions)

    @jax.jit
    def make(key, history):
        network = rn.make_network(key, env, 2000, recurrent_scale=0.7, activation=activation)
        return network, rn.replay(network, history)

    network, (outputs, hiddens) = jax.device_get(make(jax.random.key(0), history))
    theta, signs = as_net(network)[:2]
    np.testing.assert_array_equal(theta[:1000], theta[1000:])
    np.testing.assert_array_equal(signs[:1000], -signs[1000:])
    assert set(signs) == {-1, 1} and set(theta[:, 0]) == {-0.7, 0.7}
    # Each is within four standard errors.
    assert abs(theta[:, 1:].mean()) < 0.052 and abs(theta[:, 1:].std() - 1) < 0.037
    assert abs(np.mean(np.sign(theta[:1000, 0]) * signs[:1000])) < 0.13
    assert np.abs(outputs).max() < 1e-12 and hiddens.std() > 0.1


@pytest.mark.parametrize("seed", range(12))
def test_projection_gives_the_nearest_point_of_the_ball(seed):
    random = np.random.default_rng(seed)
    radii = rn.Radii(*((0.0, 0.0) if seed == 0 else 10 ** random.uniform(-2, 1.5, 2)))
    centre = random.normal(size=(16, 5))
    points = centre + random.normal(size=(2, 16, 5)) * 10 ** random.uniform(-3, 2, (2, 16, 1))
    points[0, 0] = centre[0]

    def projected(theta):
        return as_theta(project(as_weights(theta), as_weights(centre), radii, 16))

    first, second = map(projected, points)
    np.testing.assert_allclose(first, Ball(centre, radii).project(points[0]), atol=1e-12)
    assert np.abs(first - centre)[:, 0].max() <= radii.recurrent / 4 + 1e-12
    assert np.linalg.norm((first - centre)[:, 1:], axis=1).max() <= radii.input / 4 + 1e-12
    np.testing.assert_allclose(projected(first), first, atol=1e-12)
    assert np.vdot(points[0] - first, second - first) <= 1e-9  # no point of the ball is nearer
    assert np.linalg.norm(first - second) <= np.linalg.norm(points[0] - points[1])


class Truth(NamedTuple):
    env: rn.Tabular
    actor: object
    histories: dict  # as `every_history` gives them
    gradient: np.ndarray  # of V, by finite differences
    fisher: np.ndarray  # G


@pytest.fixture(scope="module")
def truth():
    """A policy that is far from uniform and depends on its whole history."""
    env, random = model_of_three_steps(), np.random.default_rng(0)
    with jax.enable_x64():
        actor = jax.device_get(rn.make_network(jax.random.key(0), env, 2))
    actor = actor.replace(weights=as_weights(random.normal(size=(2, 6))))
    net, tables = as_net(actor), env.to_dense()
    histories = every_history(tables, net, DEPTH)[1]

    def value(change):
        return every_history(tables, net._replace(theta=net.theta + change), DEPTH)[0]

    nudges = 1e-5 * np.eye(12).reshape(12, 2, 6)
    gradient = np.array([(value(nudge) - value(-nudge)) / 2e-5 for nudge in nudges])
    fisher = np.zeros((12, 12))
    for (*past, (seen, action)), (chance, *_) in histories.items():
        score = net.policy(past, seen)[1][action].ravel()
        fisher += tables.discount ** len(past) * chance * np.outer(score, score)
    return Truth(env, actor, histories, gradient, fisher)


def looked_up(truth, history, column):
    """A column of `truth.histories` at each step of some trajectories, shape [T, B]."""
    table = np.full((DEPTH, 6**DEPTH), np.nan)
    for pairs, columns in truth.histories.items():
        code = sum((ACTIONS * seen + action) * 6**t for t, (seen, action) in enumerate(pairs))
        table[len(pairs) - 1, code] = columns[column]
    digits = (ACTIONS * history.observation + history.action) * 6 ** np.arange(DEPTH)[:, None]
    return np.take_along_axis(table, digits.cumsum(axis=0), axis=1)


def whole_histories(truth):
    """All of them as one batch [T, B], and the chance times γ^t of each step."""
    pairs = np.array([pairs for pairs in truth.histories if len(pairs) == DEPTH])
    seen, actions = pairs.T
    history = jax.device_get(jax.vmap(rn.History.of, 1, 1)(seen, actions))
    return history, looked_up(truth, history, 0)[-1] * 0.8 ** np.arange(DEPTH)[:, None]


def natural_gradient(truth):
    return np.linalg.pinv(truth.fisher, rcond=1e-12, hermitian=True) @ truth.gradient


@pytest.mark.optimised
def test_rec_td_nears_the_true_action_values(truth):
    history, weight = whole_histories(truth)
    values = looked_up(truth, history, 1)

    @jax.jit(static_argnums=0)
    def outputs(count, history):
        batch = rn.sample_batch(jax.random.key(0), truth.actor, truth.env, count, DEPTH)
        critic = rn.make_network(jax.random.key(1), truth.env, 64)
        critic = rn.rec_td(critic, batch, 0.8, 0.3, rn.Radii(8.0, 100.0))
        return jax.vmap(rn.replay, (None, 1), 1)(critic, history)[0]

    def error(count):
        found = np.asarray(outputs(count, history))
        found = np.take_along_axis(found, history.action[..., None], axis=2)
        return np.sum(weight * (found[..., 0] - values) ** 2)

    # The least error of any critic that sees only (t, Y_t, A_t).
    aliased = 0
    for time, (odds, worth) in enumerate(zip(weight, values, strict=True)):
        group = history.observation[time] * ACTIONS + history.action[time]
        for alike in group == np.unique(group)[:, None]:
            mean = np.average(worth[alike], weights=odds[alike])
            aliased += odds[alike] @ (worth[alike] - mean) ** 2
    late, at_zero = error(30_000), np.sum(weight * values**2)
    assert late < 0.01 * at_zero and late < aliased / 2


def test_conjugate_gradients_find_the_true_natural_gradient(truth):
    history, weight = whole_histories(truth)
    advantages = looked_up(truth, history, 2)

    @jax.jit
    def solve(actor, history):
        trace = rn.trace_of(actor, history, np.zeros((1, weight.shape[1], 2)))
        chances = jax.nn.softmax(jax.vmap(rn.replay, (None, 1), 1)(actor, history)[0])
        problem = Problem(trace, Categorical(chances), weight, advantages)
        gradient = cg.policy_gradient(actor, problem)
        product = cg.fisher_product(actor, problem)
        return gradient, cg.conjugate_gradient(product, gradient, lambda x: x, 17)

    gradient, omega = (as_theta(weights).ravel() for weights in solve(truth.actor, history))
    np.testing.assert_allclose(gradient * weight.sum(), truth.gradient, atol=1e-9)
    # G's conditioning magnifies the error of the finite differences.
    np.testing.assert_allclose(omega, natural_gradient(truth), rtol=1e-4, atol=1e-5)


@pytest.mark.optimised
def test_sgd_on_sampled_trajectories_nears_the_true_natural_gradient(truth):
    draw = jax.jit(rn.sample_batch, static_argnums=(3, 4))
    batch = draw(jax.random.key(0), truth.actor, truth.env, 200_000, DEPTH)
    history = jax.tree.map(lambda leaf: np.asarray(leaf)[:-1], batch.history)

    @jax.jit
    def solve(actor, batch, history, advantages):
        trace = rn.trace_of(actor, history, jnp.zeros((1, advantages.shape[1], 2)))
        return rn.compatible_sgd(actor, rn.pose(trace, batch, advantages), 1.0, None)

    omega = as_theta(solve(truth.actor, batch, history, looked_up(truth, history, 2))).ravel()
    best = natural_gradient(truth)
    # In G's norm, which is the excess of the least squares: SGD is slow where G is nearly flat.
    excess = (omega - best) @ truth.fisher @ (omega - best) / (best @ truth.fisher @ best)
    assert excess < 0.02
