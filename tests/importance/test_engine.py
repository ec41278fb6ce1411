"""One estimator, however it runs: on NumPy's arrays or traced."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import bayesstack as bs
from bayesstack import core
from bayesstack.compute import runtime
from bayesstack.importance import cohort
from bayesstack.learners import Bayesian, Linear, Mean

COLUMNS = list(core.Importance._fields)
TIMES = np.array([0.5, 0.9])
LARGE, SMALL = np.ones((6, 6), bool), ~np.eye(6, dtype=bool)
QUICK = {"nuisance": bs.LocalStacking(Linear()), "oracle": Linear()}
UNOPTIMISED = {"xla_backend_optimization_level": 0}  # compiles in half the time


def plain(seed):
    X, y = bs.datasets.make_lognormal(160, random_state=seed)
    return X.to_numpy(copy=True), y["time"].to_numpy(), y["event"].to_numpy(bool)


def awkward(seed):
    """Tied times, and columns that are derived, constant, rare and skewed."""
    x, time, event = plain(seed)
    x[:, 2:] = np.transpose([x[:, 0] * x[:, 1], 0 * time, x[:, 4] > 1.3, np.exp(x[:, 5]).round()])
    return x, np.ceil(20 * time) / 20, event


def assert_same(found, table):
    for name, values in found._asdict().items():
        np.testing.assert_allclose(np.ravel(values), table[name], rtol=0, atol=1e-8, err_msg=name)


@pytest.mark.slow
def test_it_lowers_for_accelerators_in_float32_with_no_callback(monkeypatch):
    monkeypatch.setattr(runtime, "is_accelerator", lambda: True)
    cohorts = [jnp.stack([a, a]) for a in plain(0)]
    mapped = jax.vmap(lambda *arrays: core.importance(*arrays, LARGE, SMALL, TIMES))
    traced = jax.jit(mapped).trace(jax.random.split(jax.random.key(0), 2), *cohorts)
    text = traced.lower(lowering_platforms=("cuda", "tpu")).as_text()
    assert "stablehlo.while" in text
    assert not [word for word in ("callback", "f64", "lapack") if word in text]


@pytest.mark.slow
def test_settings_and_an_accelerators_batches_give_vims_answer(x64, monkeypatch, compilations):
    x, time, event = awkward(0)
    weight, folds = np.arange(160) % 3, np.arange(160) % 4
    small = np.array([[False] * 5 + [True]] * 2)
    large = small | np.array([[1, 0, 0, 0, 0, 0], [0, 1, 0, 0, 1, 0]], bool)
    asked = {"measure": "survival_time_mse", "inference": "split", "alpha": 0.1, **QUICK}
    asked |= {"sample_weight": weight, "folds": folds, "random_state": 3, "training_rows": 120}
    groups = {"one": ["x0"], "two": ["x1", "x4"]}
    table = bs.vim(
        x, bs.surv(time, event), times=TIMES, groups=groups, baseline=["x5"], **asked
    ).table
    monkeypatch.setattr(runtime, "is_accelerator", lambda: True)

    compiled = jax.jit(partial(core.importance, large=large, small=small, **asked))

    def run(x=x, event=event, times=TIMES):
        return compiled(jax.random.key(0), x, time, event, times=times)

    assert_same(run(), table)
    compilations.clear()
    assert np.isnan(run(x=np.where(np.eye(160, 6), np.nan, x))).all()
    late = np.isnan(run(times=np.array([0.5, 99])))
    assert late[:, 1].all() and not late[:, 0].any()
    assert not compilations


@pytest.mark.slow
def test_mapped_over_cohorts_it_equals_vim(x64):
    cohorts, keys = [plain(0), awkward(1)], jax.random.split(jax.random.key(0), 2)
    mapped = jax.vmap(core.importance, (0, 0, 0, 0, None, None, None))
    found = jax.jit(mapped, compiler_options=UNOPTIMISED)(
        keys, *map(np.stack, zip(*cohorts, strict=True)), LARGE, SMALL, TIMES
    )
    assert found.estimate.shape == (2, 2, 6)
    for k, (x, time, event) in enumerate(cohorts):
        folds = np.asarray(core.random_folds(keys[k], event))
        result = bs.vim(x, bs.surv(time, event), times=TIMES, folds=folds)
        assert_same(jax.tree.map(lambda a, k=k: a[k], found), result.table)
    assert set(result.diagnostics["tests"]["test"]) == {"guard", "covariance"}


@pytest.mark.slow
def test_fold_by_fold_in_small_chunks_it_is_the_same(monkeypatch):
    x, time, event = awkward(1)
    asked = {"times": TIMES, "folds": 2, "training_rows": 130}
    expected = bs.vim(x, bs.surv(time, event), **asked)
    monkeypatch.setattr(runtime, "chunk_numbers", lambda: 1000)
    monkeypatch.setattr(runtime, "compiler_options", lambda *_: UNOPTIMISED)
    result = bs.vim(x, bs.surv(time, event), **asked)
    np.testing.assert_allclose(result.table[COLUMNS], expected.table[COLUMNS], rtol=0, atol=1e-8)
    pd.testing.assert_frame_equal(
        result.diagnostics["landmarks"], expected.diagnostics["landmarks"]
    )
    kept = result.nuisance.curves, result.oracle.fits, result.cells.influence
    assert not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(kept))


@pytest.mark.slow
def test_clusters_a_start_and_rare_events_give_vims_answer(x64, monkeypatch):
    x, time, _ = plain(2)
    event = np.arange(160) % 7 == 0
    entry, cluster = time * (np.arange(160) % 3) / 4, np.arange(160) // 2
    asked = {"cluster": cluster, "start": 0.1, "inference": "paired", **QUICK}
    # As in a cohort of 100,000, not every row trains, and how many do depends on the events.
    monkeypatch.setattr(cohort, "_ROWS_PER_ROOT", 8)
    key = jax.random.key(0)
    folds = np.asarray(core.random_folds(key, np.bincount(cluster, event), 2))[cluster]
    result = bs.vim(x, bs.surv(time, event, entry), times=TIMES, folds=folds, **asked)
    assert 8 * 160**0.5 + 10 < result.diagnostics["sample"]["trained_on"].item() < 160
    run = partial(core.importance, entry=entry, folds=2, **asked)
    for mode in (jax.jit, lambda function: function):
        found = mode(lambda key: run(key, x, time, event, LARGE, SMALL, TIMES))(key)
        assert_same(found, result.table)


def test_called_directly_it_shares_vims_programs_and_gives_nan_for_faults(x64, compilations):
    (x, time, event), folds = plain(0), np.arange(160) % 2
    table = bs.vim(x, bs.surv(time, event), times=TIMES, folds=folds, **QUICK).table

    def run(x=x, large=LARGE, times=TIMES, **asked):
        arrays = x, time, event, large, SMALL, times
        return core.importance(jax.random.key(0), *arrays, folds=folds, **QUICK, **asked)

    compilations.clear()
    found = run()
    assert not [name for name in compilations if "fit" in name or "checked" in name]
    assert isinstance(found.estimate, jax.Array)
    assert_same(found, table)
    assert np.isnan(run(x=np.where(np.eye(160, 6), np.nan, x))).all()
    late = np.isnan(run(times=np.array([99, 0.5])))
    assert late[:, 0].all() and not late[:, 1].any()
    reversed_sets = np.isnan(run(large=LARGE & (np.arange(6) > 0)[:, None]))
    assert reversed_sets[..., 0].all() and not reversed_sets[..., 1:].any()
    undefined = bs.Measure("undefined", lambda w, risk, y: w @ (y * jnp.sqrt(-1 - risk**2)))
    assert np.isnan(run(measure=undefined)).all()


def test_clusters_and_a_start_are_refused_if_what_they_depend_on_is_traced():
    x, time, event = plain(0)
    run = partial(core.importance, jax.random.key(0), x, large=LARGE, small=SMALL, times=TIMES)
    for asked in ({"cluster": np.arange(160) // 2}, {"start": 0.1}):
        with pytest.raises(bs.InputError, match="known before tracing"):
            jax.eval_shape(partial(run, event=event, **asked), time)


def test_what_is_not_a_jax_function_or_has_the_wrong_shape_is_refused():
    x, time, event = plain(0)
    arguments = jax.random.key(0), x, time, event, LARGE, SMALL, TIMES
    for asked, message in [
        ({"oracle": Bayesian()}, "not a JAX function"),
        ({"nuisance": bs.CoxNet()}, "not a JAX function"),
        ({"inference": "guard"}, "guarded"),
        ({"folds": 1}, "at least 2 folds"),
        ({"sample_weight": -np.ones(160)}, "not negative"),
        ({"sample_weight": np.ones(3)}, "160 values"),
    ]:
        with pytest.raises(bs.InputError, match=message):
            core.importance(*arguments, **asked)
    with pytest.raises(bs.InputError, match="group x column"):
        core.importance(*arguments[:4], LARGE[:, :5], SMALL[:, :5], TIMES)


def test_influence_values_are_labelled_and_are_the_derivatives_in_the_weights():
    X, y = bs.datasets.make_regression(100)
    X.index = y.index = [f"p{k}" for k in range(100)]
    folds, asked = np.arange(100) % 2, {"measure": "r_squared", "inference": "paired"}
    result = bs.vim(X, y, folds=folds, oracle=Linear(), **asked)
    influence = result.influence
    assert influence.dims == ("subject", "measure", "time", "group")
    np.testing.assert_allclose(np.sqrt((influence**2).sum("subject")).squeeze(), result.table["se"])

    def estimate(weight):
        given = y, *result.predictions("x2")
        found = bs.vim_from_predictions(*given, folds=folds, sample_weight=weight, **asked)
        return found.table["estimate"].item()

    step = 1e-4 * (X.index == "p7")
    slope = (estimate(1 + step) - estimate(1 - step)) / 2e-4
    assert influence.sel(subject="p7", group="x2").item() == pytest.approx(slope, rel=1e-6)


def test_two_phase_influence_values_cover_everybody_and_repeats_are_averaged():
    X, y = bs.datasets.make_regression(200)
    design = bs.TwoPhase(np.arange(200) % 2 == 0, np.full(200, 0.5))
    asked = {"measure": "mse", "inference": "paired", "oracle": Mean(), "two_phase": design}
    assert bs.vim(X, y, repeats=2, **asked).influence.shape == (200, 1, 1, 2)


def test_oracles_that_saw_only_some_rows_are_saved_and_reused(tmp_path):
    X, y = bs.datasets.make_regression(200)
    result = bs.vim(X, y, measure="mse", oracle=Linear(), training_rows=120)
    assert result.oracle.fits[0].seen["mean"].shape[-1] == 120
    bs.save(result, tmp_path / "result.nc")
    reused = bs.vim(X, y, measure="mse", oracle=bs.load(tmp_path / "result.nc").oracle)
    pd.testing.assert_frame_equal(reused.table, result.table)
