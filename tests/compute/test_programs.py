import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions

import bayesstack as bs
from bayesstack.compute import programs
from bayesstack.compute.mapping import map_over
from bayesstack.compute.programs import UsersCode

SETTINGS = {}


def score(measure):
    rng = np.random.default_rng(0)
    y, large, small = rng.normal(size=(3, 200))
    asked = {"folds": np.arange(200) % 2, "inference": "paired"}
    return bs.vim_from_predictions(y, large, small, measure=measure, **asked).table["large"].item()


def test_a_measure_sees_a_changed_global_and_is_compiled_once_for_each_value(compilations):
    def measure(weights, prediction, observed):
        return -SETTINGS["cost"] * weights @ (prediction - observed) ** 2

    plain = score("mse")
    compilations.clear()
    for cost in (1, 3, 1, 3):
        SETTINGS["cost"] = cost
        assert score(measure) == pytest.approx(cost * plain)
    assert len(compilations) == 2


def apply(item, function):
    return function(item)


@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray])
@pytest.mark.parametrize("nest", [lambda f: f, lambda f: lambda x: jax.lax.cond(x > -1, f, f, x)])
def test_a_large_array_that_changes_is_seen_at_any_depth(convert, nest):
    function = UsersCode(lambda x: nest(lambda x: (x * SETTINGS["table"]).sum())(x))
    for value in (1.0, 2.0):
        SETTINGS["table"] = convert(np.append(np.arange(4999.0), value))
        found = map_over(apply, np.ones(1), function=function)
        assert found == pytest.approx(4999 * 2499 + value, abs=0.1)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_an_array_that_is_changed_in_place_is_seen_and_not_kept(dtype):
    def total():
        function = UsersCode(lambda x: (x * SETTINGS["table"]).sum())
        with bs.precision(dtype):
            return map_over(apply, np.ones(1), function=function).item()

    SETTINGS["table"] = np.ones(5000)
    assert total() == 5000
    SETTINGS["table"][0] = 3
    assert total() == 5002
    SETTINGS["table"] = np.ones(5000)
    assert total() == 5000


def test_the_same_code_defined_again_is_not_compiled_again(compilations):
    for _ in range(3):
        map_over(apply, np.ones(1), function=UsersCode(lambda x: jnp.sin(17 * x)))
    assert compilations == ["jit(apply)"]


def test_another_callback_is_another_program():
    for function in (np.sin, np.cos):
        code = UsersCode(lambda x, f=function: jax.pure_callback(f, x, x))
        found = map_over(apply, np.ones(1, np.float32), function=code)
        assert found == pytest.approx(function(1))


def test_a_model_sees_a_changed_global():
    def model(design):
        slope = numpyro.sample("slope", distributions.Normal(0, SETTINGS["scale"]))
        return slope * design.features[:, 0]

    X, y = bs.datasets.make_regression(100)
    spreads = []
    for SETTINGS["scale"] in (1.0, 1e-4):
        spreads.append(bs.learners.Bayesian(model, draws=4).fit(X, y).predict(X).std())
    assert spreads[0] > 2 > 0.01 > spreads[1]


def test_the_least_recently_used_programs_are_let_go(monkeypatch, compilations):
    monkeypatch.setattr(programs, "MOST_KEPT", 2)
    monkeypatch.setattr(programs, "_KEPT", type(programs._KEPT)())

    def run(*widths):
        compilations.clear()
        for width in widths:
            map_over(jnp.negative, np.ones((1, width)))
        return len(compilations)

    assert run(1, 2, 1, 2) == 2
    oldest = weakref.ref(next(iter(programs._KEPT.values())))
    assert run(3, 2) == 1
    gc.collect()
    assert oldest() is None
    assert run(1) == 1
