import json

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rnac_jax as rn
from rnac_jax.benchmarking import display, measuring, parts, roofline, running
from rnac_jax.benchmarking.results import Benchmark, Row, Size, load_benchmark
from rnac_jax.cli import main

SMALL = {"width": [8], "horizon": [6], "batch": [16], "seconds": 0}


@pytest.fixture
def quick_ceilings(monkeypatch):
    monkeypatch.setattr(running, "measure_ceilings", lambda _: roofline.Ceilings(1e11, 1e10))


def rnac(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["bench", *map(str, arguments)])
    return stop.value.code


@pytest.mark.slow
def test_every_part_matches_its_reference_and_is_saved(tmp_path, capsys):
    sizes = "--width 8 --horizon 6 --batch 16 --runs 2 --seconds 0 --json --out".split()  # noqa: SIM905
    assert not rnac(*sizes, tmp_path / "a.json")
    saved = load_benchmark(tmp_path / "a.json")
    assert json.loads(capsys.readouterr().out) == saved.to_json()
    assert [(row.part, row.status) for row in saved.rows] == [(n, "ok") for n in running.NAMES]
    assert saved.setup["jax"] == jax.__version__
    for row in saved.rows[:-1]:
        assert row.fastest <= row.seconds <= row.slowest
        assert row.steps_per_second * row.seconds == pytest.approx(2 * 6 * 16)
        assert min(row.peak_bytes, row.arithmetic_share, row.bandwidth_share) > 0
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert "exists already" in rnac(*sizes, tmp_path / "a.json")
    assert not rnac(tmp_path / "a.json", "--out", tmp_path / "again")
    assert "iteration" in capsys.readouterr().out


def test_a_cell_of_the_users_own_is_checked_and_timed(quick_ceilings):
    algorithm, sizes = rn.RecNAC(cell=nn.GRUCell(5)), {"horizon": [6], "batch": [16], "seconds": 0}
    result = rn.bench(algorithm=algorithm, parts=["forward"], **sizes)
    assert [(row.status, row.size.width) for row in result.rows] == [("ok", 5)]
    assert "GRUCell" in display.table(result)
    with pytest.raises(ValueError, match="width of its own"):
        rn.bench(algorithm=algorithm, width=[8])


def test_a_wrong_result_gets_no_time_and_the_rest_go_on(monkeypatch, quick_ceilings):
    def doubled(actor, problem):
        return 2 * parts.forward(actor, problem)

    monkeypatch.setitem(parts.PARTS, "backward", parts.Part(doubled, parts.forward))
    wrong, right = rn.bench(parts=["backward", "forward"], **SMALL).rows
    assert (wrong.status, wrong.seconds, right.status) == ("wrong result", None, "ok")
    assert wrong.error == pytest.approx(1, abs=0.01)


def test_a_size_that_does_not_fit_is_reported_and_the_rest_go_on(quick_ceilings):
    sizes = {"horizon": [1000], "batch": [64, 10**6], "runs": [1, 100_000], "seconds": 0}
    result = rn.bench(parts=["forward"], **sizes)
    assert [row.status for row in result.rows] == ["ok", "does not fit", "does not fit"]
    assert result.rows[2].peak_bytes > 4 * 1000 * 64 * 100_000
    assert "does not fit" in display.table(result)


def test_the_error_is_that_of_the_worst_run_and_a_nan_is_no_match():
    expected = np.array([3.0, 4.0])
    assert measuring.relative_error(np.array([[3, 4], [3, 5]]), expected) == pytest.approx(0.2)
    assert np.isnan(measuring.relative_error(np.array([3, np.nan]), expected))


def test_operations_are_counted_through_loops():
    def function(matrix, vector):
        return jax.lax.scan(lambda x, _: (jnp.tanh(matrix @ x), None), vector, length=10)[0].sum()

    jaxpr = jax.make_jaxpr(function)(np.ones((5, 5)), np.ones(5)).jaxpr
    assert roofline.operations(jaxpr) == 10 * (2 * 5 * 5 + 5) + 5


def test_a_comparison_gives_ratios_and_marks_those_within_the_noise(tmp_path, capsys):
    def save(name, *seconds):
        rows = [
            Row(
                "forward",
                Size(width, 1, 1, 1),
                "ok",
                0,
                8,
                1,
                time,
                0.9 * time,
                1.1 * time,
                1 / time,
            )
            for width, time in enumerate(seconds, 1)
        ]
        Benchmark({"device": "a $ chip", "jax": name}, rows).save(tmp_path / f"{name}.json")
        return tmp_path / f"{name}.json"

    files = save("old", 2, 2, 2), save("new", 1, 2.1), "--out", tmp_path / "plot"
    assert not rnac(*files, "--json")
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert [(round(row["speed_up"], 2), row["clear"]) for row in rows] == [(2, True), (0.95, False)]
    assert not rnac(*files)
    assert "~0.95" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--parts rolout", "Did you mean 'rollout'"),
        ("--width 0", "width must be"),
        ("--cell elman", "cell must be"),
        ("--algorithm ppo", "times a RecNAC"),
        ("--runs 0", "runs must be"),
        ("--width wide", "--width takes"),
        ("--precision half", "precision must be"),
        ("--parts sweep --runs 1", "more than one run"),
        ("--out results", ".json"),
        ("absent.json", "absent.json"),
    ],
)
def test_a_mistake_is_refused_before_any_work(arguments, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cause in rnac(*arguments.split())
    assert not list(tmp_path.iterdir())
