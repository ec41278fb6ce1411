"""What is written once gives the same on NumPy's arrays and under jit, where shapes are padded."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bayesstack.compute import runtime
from bayesstack.compute.arrays import distinct, kept, strongest
from bayesstack.compute.chunks import by_chunks
from bayesstack.compute.control import over, over_some
from bayesstack.core.numbers import chi_squared_critical
from bayesstack.core.risk_table import thinned_times
from bayesstack.learners.ensembles.weights import simplex_minimum

pytestmark = pytest.mark.usefixtures("x64")
seeds = st.integers(0, 10**6)


def selections(values):
    found, position = distinct(values)
    best = strongest(values, 5, count=(values > 3).sum())
    return (
        kept(values > 3).gather(values),
        best.gather(values),
        best.mask(len(values)),
        found[position],
    )


@given(seeds)
def test_selections_are_the_same_but_for_zeros(seed):
    values = 1.0 * np.random.default_rng(seed).integers(1, 6, 8)
    assert selections(values)[1].tolist() == sorted(values[values > 3], reverse=True)[:5]
    for exact, padded in zip(selections(values), jax.jit(selections)(values), strict=True):
        np.testing.assert_array_equal(np.pad(exact, (0, len(padded) - len(exact))), padded)


@given(seeds, st.sampled_from([3, 9, 10, 11, 1000]))
def test_thinned_times_are_the_distinct_ones_or_quantiles(seed, levels):
    times = 1.0 * np.random.default_rng(seed).integers(levels, size=41)
    expected = np.unique(times)
    if len(expected) > 10:
        expected = np.unique(np.quantile(times, np.linspace(0, 1, 10), method="inverted_cdf"))
    np.testing.assert_array_equal(thinned_times(times, 10), expected)
    traced = jax.jit(thinned_times, static_argnums=1)(times, 10)
    np.testing.assert_array_equal(traced[np.isfinite(traced)], expected)


@given(st.floats(1, 5000), st.floats(1e-12, 0.99))
def test_the_chi_squared_quantile_is_scipys(df, chance):
    found = jax.jit(chi_squared_critical)(df, chance)
    assert found == pytest.approx(stats.chi2.isf(chance, df), rel=1e-9)


@given(seeds, st.sampled_from([3, 30]))
def test_simplex_weights_meet_the_conditions_of_a_minimum(seed, rows):
    rng = np.random.default_rng(seed)
    residual = rng.normal(size=(rows, 9)) + 2 * rng.normal(size=(rows, 1)) * rng.uniform(size=9)
    gram = residual.T @ residual / (residual**2).sum()
    weights = simplex_minimum(gram)
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1)
    assert (gram @ weights >= weights @ gram @ weights - 1e-7).all()
    np.testing.assert_allclose(jax.jit(simplex_minimum)(gram), weights, atol=1e-7)


def test_loops_in_batches_and_chunks_miss_no_item(monkeypatch):
    monkeypatch.setattr(runtime, "is_accelerator", lambda: True)
    monkeypatch.setattr(runtime, "chunk_numbers", lambda: 100)

    def loops(x):
        by_rows = by_chunks(lambda rows: 2 * x[rows], len(x), 50, x)
        return over(lambda one: 2 * one, x), by_rows, over_some(lambda k: 2 * x[k], x > 0)

    x = np.arange(71.0) % 5
    for found in (*loops(x), *jax.jit(loops)(x)):
        np.testing.assert_array_equal(found, 2 * x)


@pytest.mark.parametrize("room", [1, 3, 7])
def test_batches_may_give_empty_results(monkeypatch, room):
    monkeypatch.setattr(runtime, "is_accelerator", lambda: True)
    monkeypatch.setattr(runtime, "chunk_numbers", lambda: room)
    x = np.arange(14.0).reshape(7, 2)
    same, empty = jax.jit(lambda x: over(lambda row: (row, row[:0]), x, numbers=1))(x)
    np.testing.assert_array_equal(same, x)
    assert empty.shape == (7, 0)
