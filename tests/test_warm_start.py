"""New runs that begin from an earlier policy."""

import json
import shlex
import shutil
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import pytest
from flax import struct
from reinforce import Reinforce
from sweeping import CHUNK, SWEEP

import rnac_jax as rn
from rnac_jax.cli import main
from rnac_jax.training.commands import options_of, train_command
from rnac_jax.training.starts import warm_recipe

STORED = Path(__file__).parent / "stored"


class Warm(Reinforce):
    warm_started: bool = struct.field(pytree_node=False, default=False)
    seen_warm: float = 0.0

    def prepare(self, env, steps):
        return self.replace(seen_warm=float(self.warm_started))

    def warm_start(self, state, policy, env):
        return state._replace(logits=policy.logits)


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


def rnac(capsys, *words):
    with pytest.raises(SystemExit) as ended:
        main([*map(str, words), "--json"])
    return ended.value.code or json.loads(capsys.readouterr().out)


def recipe(start, algorithm, env="tiger", hide=()):
    return warm_recipe(start, algorithm, env, 1000, 0, None, hide)


def first_policy(algorithm, env="tiger", hide=()):
    """Of the right structure, with no training and no compiling."""
    env, random = rn.make_env(env, hide=hide), np.random.default_rng(0)
    ready = algorithm.prepare(env, 1000)
    shapes = jax.eval_shape(lambda: ready.policy(ready.init(jax.random.key(0), env), env))
    return jax.tree.map(lambda leaf: random.random(leaf.shape).astype(leaf.dtype), shapes)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return rn.train(Warm(), "tiger", steps=400, out=tmp_path_factory.mktemp("first"))


def test_a_run_a_folder_and_a_policy_all_give_the_first_policy(first):
    for start in (first, first.folder, str(first.folder), rn.load(first.folder), first.policy):
        still = rn.train(Warm(step_size=0.0), "tiger", steps=80, start=start)
        np.testing.assert_array_equal(still.policy.logits, first.policy.logits)
        assert still.algorithm.seen_warm and not first.algorithm.seen_warm
        assert (still.origin["folder"] is None) == (start is first.policy)
    assert not rn.train(still.algorithm, "tiger", steps=80).algorithm.seen_warm


def test_a_run_records_its_origin_and_leaves_it_untouched(first, tmp_path):
    before = contents(first.folder)
    second = rn.train(Warm(), "tiger", steps=80, start=first, out=tmp_path / "second")
    rn.train(Warm(), "tiger", steps=80, start=second.folder, out=tmp_path / "third")
    origin = rn.load(tmp_path / "third").origin
    assert (origin["folder"], origin["steps"]) == (str(second.folder), 80)
    assert origin["origin"] == second.origin and second.origin["folder"] == str(first.folder)
    with pytest.raises(ValueError, match="holds the run to start from"):
        rn.train(Warm(), "tiger", steps=400, start=first, out=first.folder)
    assert contents(first.folder) == before and first.origin is None


def test_a_warm_run_resumes_only_from_the_same_policy(first, tmp_path):
    def train(start, **options):
        return rn.train(Warm(), "tiger", steps=400, start=start, **options)

    with pytest.raises(ZeroDivisionError):
        train(first, out=tmp_path, callback=lambda point: 1 / (point["steps"] - 200))
    whole = train(first)
    for other, words in ((None, "from scratch here"), (whole, "and from the policy")):
        with pytest.raises(ValueError, match=words):
            train(other, out=tmp_path)
    np.testing.assert_array_equal(
        train(first.folder, out=tmp_path).policy.logits, whole.policy.logits
    )


def test_another_model_is_matched_by_name(first):
    tiger = rn.make_env("tiger")
    start, moves, seen, reward, discount = tiger.to_dense()
    turned = rn.from_dense(start, moves[::-1], seen[::-1], reward[::-1], discount)
    turned = turned.replace(names=tiger.names._replace(actions=tiger.names.actions[::-1]))
    np.testing.assert_array_equal(recipe(first, Warm(), turned).env.reward, reward)
    np.testing.assert_array_equal(recipe(first.policy, Warm(), turned).env.reward, reward[::-1])


def test_a_batch_takes_one_policy_or_one_for_each_model(first):
    tiger = rn.make_env("tiger")
    models = rn.stack_models([tiger, tiger.replace(reward=-tiger.reward)])
    shared = rn.train(Warm(step_size=0.0), models, steps=40, start=first)
    np.testing.assert_array_equal(shared.policy.logits, [first.policy.logits] * 2)
    apart = rn.train(Warm(), models, steps=400, start=first)
    again = rn.train(Warm(step_size=0.0), models, steps=40, start=apart)
    np.testing.assert_array_equal(again.policy.logits, apart.policy.logits)
    with pytest.raises(ValueError, match=r"logits is '\[2, 3, 3\]' there"):
        recipe(apart.policy, Warm())


@pytest.mark.parametrize(
    ("made", "plain"),
    [
        (rn.RecNAC(cell="lstm", width=6), rn.RecNAC()),
        (rn.RecNAC(cell=nn.GRUCell(5), encoder=nn.Embed(3, 4)), rn.RecNAC()),
        (rn.RecNAC.paper(width=6), rn.RecNAC.paper()),
        (rn.PPO(cell="lstm", width=6), rn.PPO.baseline()),
        (rn.FSNAC(window=2, warm_up=True), rn.FSNAC()),
    ],
    ids=["lstm", "flax", "paper", "ppo", "fs-nac"],
)
def test_unset_settings_follow_the_policy_and_it_becomes_the_actor(made, plain):
    policy = first_policy(made)
    warm = recipe(policy, plain)
    ready, env = warm.algorithm, warm.env
    shapes = jax.eval_shape(ready.init, jax.random.key(0), env)
    state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    found = ready.policy(ready.warm_start(state, warm.start, env), env)
    jax.tree.map(np.testing.assert_array_equal, found, policy)


@pytest.mark.parametrize(
    "folder",
    ["runs-format-1/rec-nac", "runs-format-2/rec-nac", "cartpole-format-1/frozen-with-flags"],
)
def test_a_stored_network_fits_the_defaults_of_today(folder):
    old = rn.load(STORED / folder)
    warm = recipe(old, rn.RecNAC(), old.env)
    assert warm.source == old.about["source"] and warm.hide == tuple(old.about["hide"])
    jax.tree.map(np.testing.assert_array_equal, *map(jax.tree.leaves, (warm.start, old.policy)))
    assert train_command(warm.source, options_of(old.about)).endswith(f"--seed {old.seed}")


def test_what_does_not_fit_is_named(first):
    narrow = first_policy(rn.RecNAC(cell="lstm", width=6))
    blind = first_policy(rn.PPO(), "CartPole-v1", (1, 3))
    spoilt = first.policy.replace(logits=first.policy.logits * np.nan)
    for given, words in (
        ((narrow, rn.RecNAC(width=10)), "width is 6 there and 10 here"),
        ((narrow, rn.RecNAC(cell=nn.GRUCell(6))), "cell is 'lstm' there"),
        ((narrow, rn.PPO()), "not of the network that this PPO trains"),
        ((narrow, rn.FSNAC()), "Network there and FiniteStatePolicy here"),
        ((narrow, rn.RecNAC(), "cheese"), "made for 3 actions.*needs the same spaces"),
        ((blind, rn.PPO(), "CartPole-v1"), r"less the components \[1, 3\]"),
        ((first, Reinforce()), r"Give it a method warm_start\(state"),
        ((3, Warm()), "start must be a run"),
        ((spoilt, Warm()), "NaN"),
        (("nowhere", Warm()), "no such folder"),
    ):
        with pytest.raises(ValueError, match=words):
            recipe(*given)


def test_ppo_takes_small_steps_after_a_warm_start_unless_they_are_stated():
    policy, cold = first_policy(rn.PPO()), rn.PPO().prepare(rn.make_env("tiger"), 1000)
    assert recipe(policy, rn.PPO()).algorithm.step_size < cold.step_size / 10
    assert recipe(policy, rn.PPO(step_size=0.01)).algorithm.step_size == 0.01


def test_a_warm_start_in_a_gymnasium_environment():
    algorithm = rn.PPO(width=4, batch=8, horizon=4, epochs=1, minibatches=1, step_size=0.0)
    policy = first_policy(algorithm, "CartPole-v1")
    run = rn.train(algorithm, "gymnasium:CartPole-v1", steps=32, start=policy)
    jax.tree.map(np.testing.assert_array_equal, run.policy.weights, policy.weights)


def test_the_command_takes_what_is_left_out_from_the_earlier_run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {"window": 2, "entropy": 0.01, "batch": 8}
    source = SWEEP | {"algorithm": "fs-nac", "discount": 0.9, "settings": settings, "seeds": 1}
    swept = rn.sweep(source, "sweep", chunk_size=CHUNK)
    assert "--from-run N" in rnac(capsys, "train", "--from", "sweep")
    go_on = "train", "--from", "sweep", "--from-run", 2, "--steps", 600
    assert "window is 2 there and 1 here" in rnac(capsys, *go_on, "--window", 1)
    run = rn.load(rnac(capsys, *go_on, "--entropy", 0)["out"])
    assert (run.algorithm.step_size, run.algorithm.entropy, run.env.discount) == (0.2, 0, 0.9)
    assert (run.origin["folder"], run.origin["run"]) == (str(tmp_path / "sweep"), 2)
    same = rn.train(run.algorithm, run.env, steps=600, start=swept.policy(2))
    np.testing.assert_array_equal(run.policy.weights, same.policy.weights)
    curve = swept.curves.query("run == 2")
    np.testing.assert_array_equal(swept.run(2).curve["value"], curve.value)
    # Its recorded command is the same run, so it finds the same folder.
    command = shlex.split(train_command(run.about["source"], run.about["options"]))
    assert rnac(capsys, *command[1:])["out"] == str(run.folder) == "runs/tiger"


def test_a_stored_run_makes_the_command_import_nothing(first, tmp_path, capsys):
    assert "made in Python" in rnac(capsys, "train", "--from", first.folder)
    copy = shutil.copytree(first.folder, tmp_path / "copy")
    about = json.loads((copy / "run.json").read_text())
    (copy / "run.json").write_text(json.dumps(about | {"options": {"algorithm": "a b.py:make"}}))
    assert "pass --algorithm 'a b.py:make'" in rnac(capsys, "train", "--from", copy)
    assert rnac(capsys, "train") == rnac(capsys, "train", "tiger", "--from-run", 1) == 2
