"""Evaluating and watching policies in every kind of space, with values known by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hand_written import Acting, Clock, Uniform, leaky

import rnac_jax as rn

KEY = jax.random.key(0)


def assert_earns(policy, env, truth):
    """At a discount of 1, the value and the return are one number."""
    for found in rn.evaluate(policy, env), rn.estimate(KEY, policy, env, horizon=2):
        assert abs(found.value - truth) <= 4 * found.stderr < 0.3 * abs(truth)
        assert abs(found.episode_return - truth) <= 4 * found.episode_return_stderr


class Dial(Clock):
    spaces = rn.Spaces.of(rn.Box(-1, 1, (2,)), rn.Box(0, 9, (1,)))

    def observe(self, time):
        return jnp.ones(1) * time

    def pay(self, time, action):
        return action.sum()


@pytest.mark.slow
def test_continuous_actions_are_drawn_and_clipped_to_their_bounds():
    env = Dial(discount=1.0, time_limit=5)
    policy = Acting(env.spaces, lambda key, *_: jax.random.uniform(key, (2,), maxval=2))
    assert_earns(policy, env, 5 * 2 * 0.75)
    steps = rn.watch(policy, env, steps=7)
    assert [step.episode for step in steps] == [1] * 5 + [2] * 2
    for step in steps:
        assert sum(map(float, step.action[1:-1].split())) == pytest.approx(step.reward, abs=0.01)
    assert str(steps).split("\n")[0].split() == ["episode", "observation", "action", "reward"]


class Idle(Dial):
    def pay(self, time, action):
        return jnp.zeros(())


@pytest.mark.slow
def test_an_entropy_bonus_widens_no_spread_past_that_of_uniform_play():
    env = Idle(time_limit=5)
    algorithm = rn.PPO(width=4, batch=8, horizon=4, epochs=1, minibatches=1, entropy=1.0)
    policy = rn.train(algorithm, env, steps=32 * 300).policy
    spread = np.exp(policy.distribution(policy.start(jnp.zeros(1))).log_std)
    np.testing.assert_allclose(spread, 3**-0.5, rtol=0.1)


class Board(Clock):
    spaces = rn.Spaces.of(rn.MultiDiscrete((3, 4)), (3, {"lamp": rn.Box(0, 1, (3, 4))}))

    def observe(self, time):
        return (2 + time) % 3, {"lamp": jnp.zeros((3, 4)).at[0, time].set(1)}

    def pay(self, time, action):
        return (action[0] == 2) + 0.1 * action[1]


def test_multi_discrete_actions_follow_a_memory_of_nested_observations():
    env = Board(discount=1.0, time_limit=3)
    policy = Acting(
        env.spaces, lambda _, first, now: jnp.stack([first[0], now[1]["lamp"].argmax()])
    )
    assert_earns(policy, env, 3.3)
    step = rn.watch(policy, env, steps=5)[-1]
    assert (step.episode, step.observation, step.action) == (2, "(0, lamp={1: 1, else 0})", "[2 1]")


class Doors(Clock):
    spaces = rn.Spaces.of(4, {"time": 4, "action_mask": rn.MultiDiscrete([2] * 4)})

    def observe(self, time):
        return {"time": time, "action_mask": jnp.arange(4) > time}

    def pay(self, time, action):
        return jnp.where(action > time, action, -100.0)


class Obeying(Uniform):
    def start(self, observation):
        return observation["action_mask"]

    def probabilities(self, memory):
        return memory / memory.sum()

    def update(self, memory, action, observation):
        return self.start(observation)


def test_a_mask_reaches_the_policy():
    env = Doors(discount=1.0, time_limit=3)
    assert_earns(Obeying(env.spaces), env, 2 + 2.5 + 3)
    steps = rn.watch(Obeying(env.spaces), env, steps=30)
    assert min(step.reward for step in steps) > 0
    assert steps[1].observation == "time=1 (2 of 4 allowed)" and steps[1].probabilities["3"] == 0.5


class Lamps(Board):
    spaces = Board.spaces._replace(actions=12)

    def pay(self, time, action):
        return 1.0 * (action == time)


class Flat(Uniform):
    def start(self, observation):
        return observation[3:]

    def probabilities(self, memory):
        return memory

    def update(self, memory, action, observation):
        return self.start(observation)


def test_a_policy_whose_spaces_have_no_layout_gets_flat_observations():
    policy, env = Flat(rn.Spaces(12, 15, False)), Lamps(4, discount=0.5)
    assert rn.evaluate(policy, env).value == pytest.approx(1.875)
    assert {step.reward for step in rn.watch(policy, env)} == {1}


def test_a_policy_for_other_spaces_is_refused():
    with pytest.raises(ValueError, match=r"components \[0\], but .* components \[1\]"):
        rn.evaluate(Uniform(Lamps.spaces.hiding([0])), Lamps(), hide=[1])
    with pytest.raises(ValueError, match="needs the method act"):
        rn.evaluate(Uniform(Dial.spaces), Dial())
    with pytest.raises(ValueError, match=r"actions in Box\(-2, 2"):
        rn.watch(Acting(Dial.spaces._replace(actions=rn.Box(-2, 2, (2,)))), Dial())


class Showing(Clock):
    """Shows `odd` at one step of its episode."""

    when: int = 0
    odd: int = 0

    def observe(self, time):
        return jnp.where(time == self.when, self.odd, 0)


@pytest.mark.parametrize(("when", "odd"), [(0, 5), (3, 2), (3, -1)])
def test_an_observation_outside_its_space_is_an_error(when, odd):
    env = Showing(time_limit=6, when=when, odd=odd)
    policy = Uniform(env.spaces)
    for play in rn.evaluate, rn.watch:
        with pytest.raises(ValueError, match=r"outside its space, Discrete\(2\)"):
            play(policy, env)
    assert np.isnan(jax.jit(lambda env: rn.estimate(KEY, policy, env, horizon=6)[:4])(env)).all()


@pytest.mark.parametrize(("env", "action"), [(Dial(3), [np.nan, 0]), (Board(3), [3, 0])])
def test_an_action_outside_its_space_is_an_error(env, action):
    policy = Acting(env.spaces, lambda *_: jnp.array(action))
    for play in rn.evaluate, rn.watch:
        with pytest.raises(ValueError, match="an action outside its space"):
            play(policy, env)


@pytest.mark.slow
@pytest.mark.parametrize("states", [2, 70], ids=["beliefs", "states"])
def test_a_model_whose_episodes_end_has_a_value_at_a_discount_of_one(states):
    env = leaky(0.02, states=states).replace(discount=1.0)
    assert_earns(Acting(env.spaces, lambda *_: 0), env, 50)
    with pytest.raises(ValueError, match="need a discount below 1"):
        rn.bounds(env)
