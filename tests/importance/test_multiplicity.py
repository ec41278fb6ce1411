import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate
from scipy.stats import norm

from bayesstack.importance.results.multiplicity import at_any_time, false_discovery, step_down


def correlated(tests, correlation, draws=20_000):
    rng = np.random.default_rng(0)
    shared, own = rng.normal(size=draws), rng.normal(size=(tests, draws))
    return norm.sf(np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own)


def chance_of_any(p, tests, correlation):
    def none(shared):
        cut = (norm.isf(p) - np.sqrt(correlation) * shared) / np.sqrt(1 - correlation)
        return norm.pdf(shared) * norm.cdf(cut) ** tests

    return 1 - integrate.quad(none, -8, 8)[0]


def test_without_draws_the_adjustments_are_those_of_rs_p_adjust():
    p, null, drawn = np.array([0.04, 0.01, 0.03, 0.6]), np.ones((4, 1)), np.zeros(4, bool)
    np.testing.assert_allclose(step_down(p, null, drawn), [0.09, 0.04, 0.09, 0.6])
    np.testing.assert_allclose(false_discovery(p), [0.16 / 3, 0.04, 0.16 / 3, 0.6])


@pytest.mark.parametrize("correlation", [0, 0.5, 0.95])
def test_dependence_is_allowed_for_as_in_the_normal_integral(correlation):
    p, null = np.array([0.01, 0.03, 0.05] + [0.9] * 7), correlated(10, correlation)
    expected = [chance_of_any(p[k], 10 - k, correlation) for k in range(3)]
    np.testing.assert_allclose(step_down(p, null, np.ones(10, bool))[:3], expected, rtol=0.08)
    overall = at_any_time(np.tile(p, (2, 1)).T, np.stack([null] * 2, 1), np.array([True, False]))[0]
    np.testing.assert_allclose(overall, [expected[0], 0.1], rtol=0.08)


@given(st.lists(st.tuples(st.floats(0, 1), st.booleans()), min_size=1, max_size=12))
def test_an_adjusted_p_keeps_its_order_and_lies_between_the_plain_one_and_holms(tests):
    p, drawn = map(np.array, zip(*tests, strict=True))
    null = correlated(len(p), 0.6, 500)
    adjusted, holm = step_down(p, null, drawn), step_down(p, null, drawn & False)
    assert ((p <= adjusted + 1e-15) & (adjusted <= holm + 1e-15)).all()
    assert (np.diff(adjusted[np.lexsort([adjusted, p])]) >= 0).all()
