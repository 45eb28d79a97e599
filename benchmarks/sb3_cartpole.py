"""sb3-contrib's RecurrentPPO on CartPole without velocities, for `speed_rivals.py`.

    python sb3_cartpole.py STEPS

The settings are RL Zoo's. It prints the mean return of 20 episodes.
"""

import sys

import gymnasium as gym
import numpy as np
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize


def make() -> gym.Env:
    space = gym.spaces.Box(-np.inf, np.inf, (2,))
    return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda x: x[::2], space)


if __name__ == "__main__":
    torch.set_num_threads(1)
    envs = VecNormalize(make_vec_env(make, 8, seed=9000), gamma=0.98)
    model = RecurrentPPO(
        "MlpLstmPolicy",
        envs,
        n_steps=32,
        batch_size=256,
        n_epochs=20,
        gamma=0.98,
        gae_lambda=0.8,
        learning_rate=lambda remaining: 1e-3 * remaining,
        clip_range=lambda remaining: 0.2 * remaining,
        policy_kwargs={
            "ortho_init": False,
            "activation_fn": torch.nn.ReLU,
            "lstm_hidden_size": 64,
            "net_arch": {"pi": [64], "vf": [64]},
        },
        seed=9000,
    ).learn(int(sys.argv[1]))
    envs.training = False
    print(evaluate_policy(model, envs, n_eval_episodes=20)[0])
