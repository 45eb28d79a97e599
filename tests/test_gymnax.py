"""gymnax environments as ours, and ours as gymnax's."""

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnax.environments import environment, spaces
from gymnax.wrappers.purerl import StickyActionWrapper

import rnac_jax as rn

KEY = jax.random.key(0)
OFFLINE = [name for name in gymnax.registered_envs if name != "MNISTBandit-bsuite"]
CONTINUOUS = [
    "Pendulum-v1",
    "MountainCarContinuous-v0",
    "PointRobot-misc",
    "Reacher-misc",
    "Swimmer-misc",
]
DISCRETE = [name for name in OFFLINE if name not in CONTINUOUS]


@pytest.fixture(autouse=True)
def quick_compilation():
    """These tests compile many programs and run each for a moment."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@struct.dataclass
class Limit(environment.EnvParams):
    max_steps_in_episode: int = 3


class Clock(environment.Environment):
    """Shows the time in a dictionary, or as an integer of which it declares only two."""

    def __init__(self, integer=False):
        self.integer = integer

    @property
    def default_params(self):
        return Limit()

    def action_space(self, params):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Discrete(2) if self.integer else spaces.Dict({})

    def show(self, time):
        return time if self.integer else {"grid": jnp.full((2, 2), 10 * time), "time": time}

    def reset_env(self, key, params):
        return self.show(jnp.int32(0)), environment.EnvState(jnp.int32(0))

    def step_env(self, key, state, action, params):
        return self.show(state.time + 1), environment.EnvState(state.time + 1), 1, False, {}


@jax.jit(static_argnums=1)
def play(env, steps):
    def advance(state, noise):
        outcome = env.step(noise, state, jnp.int32(0))
        return outcome.state, outcome

    return jax.lax.scan(advance, env.reset(env.noise(KEY, ()))[0], env.noise(KEY, (steps,)))[1]


@pytest.mark.parametrize("name", DISCRETE)
def test_every_discrete_environment_trains(name):
    algorithm = rn.RecNAC(width=4, horizon=4, batch=4)
    steps = 3 * algorithm.prepare(rn.make_env(name), 1).steps_per_iteration
    run = rn.train(algorithm, name, steps=steps)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(run.policy))
    assert run.steps == steps and run.policy.spaces == rn.make_env(name).spaces


@pytest.mark.parametrize(
    "name", ["Freeway-MinAtar", "UmbrellaChain-bsuite", "MetaMaze-misc", "Pong-misc"]
)
def test_environments_that_mix_their_types_under_x64_still_step(x64, name):
    assert jax.eval_shape(play, rn.make_env(name), 2).reward.dtype == np.float64


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_actions_are_refused(name):
    with pytest.raises(ValueError, match="only discrete actions"):
        rn.make_env(name)


def test_a_time_limit_truncates_and_keeps_the_last_observation():
    env = rn.make_env((Clock(), Limit()), hide=[0, 1, 2])
    outcome = play(env, 4)
    assert (env.spaces, env.time_limit, env.discount) == (rn.Spaces(2, 2, False), 3, 0.99)
    assert outcome.truncated.tolist() == [False, False, True, False]
    assert not outcome.terminated.any()
    assert outcome.final_observation.tolist() == [[10, 1], [20, 2], [30, 3], [10, 1]]
    assert outcome.observation[2].tolist() == [0, 0]


@pytest.mark.parametrize(
    "name",
    ["BernoulliBandit-misc", "GaussianBandit-misc", "MetaMaze-misc", "DiscountingChain-bsuite"],
)
def test_a_task_that_is_over_at_its_time_limit_terminates(name):
    outcome = play(rn.make_env(f"{name},max_steps_in_episode=2"), 4)
    assert outcome.terminated.tolist() == [False, True, False, True]
    assert not outcome.truncated.any()


def test_an_integer_outside_its_space_spoils_the_reward():
    rewards = play(rn.make_env(Clock(integer=True)), 2).reward
    assert rewards[0] == 1 and np.isnan(rewards[1])


@pytest.mark.parametrize("hide", [[4], [-1], [0.5], [0, 1, 2, 3]])
def test_hiding_what_is_not_there_or_everything_is_refused(hide):
    with pytest.raises(ValueError, match="hide "):
        rn.make_env("CartPole-v1", hide=hide)


def test_equal_environments_share_a_compilation_and_others_do_not():
    def structure(env):
        return jax.tree.structure(rn.make_env(env))

    def sticky(chance):
        return StickyActionWrapper(gymnax.make("DeepSea-bsuite")[0], chance)

    assert structure("DeepSea-bsuite") == structure(gymnax.make("DeepSea-bsuite"))
    assert structure("MemoryChain-bsuite") == structure("MemoryChain-bsuite,memory_length=30")
    assert structure(sticky(0.1)) == structure(sticky(0.1)) != structure(sticky(0.2))
    other_map = gymnax.make("DeepSea-bsuite", action_mapping_key=jax.random.key(1))
    assert structure("DeepSea-bsuite") != structure(other_map)
    assert structure(Clock()) == structure(Clock()) != structure(Clock(integer=True))


def test_options_reach_the_parameters_and_the_constructor():
    env = rn.make_env("MemoryChain-bsuite, memory_length = 30, num_bits=2")
    assert (env.params.memory_length, env.spaces.observations) == (30, 4)
    with pytest.raises(ValueError, match="length"):
        rn.make_env("MemoryChain-bsuite,length=30")


def test_a_tabular_model_plays_as_a_gymnax_environment():
    env, params = rn.to_gymnax(rn.tmaze(1), max_steps=4)
    observation, state = env.reset(KEY, params)
    assert observation == 5 and env.state_space(params).contains(state)
    seen = []
    for action in 0, 2, 2, int(state.hidden):  # look, walk to the junction, turn the right way
        observation, state, reward, terminated, _, info = env.step(KEY, state, action, params)
        seen.append(int(info["final_observation"]))
    assert seen[1:] == [2, 3, 4] and (reward, terminated, observation) == (4, True, 5)

    outcome = play(rn.make_env((env, params)), 4)
    assert outcome.truncated.tolist() == [False, False, False, True]
