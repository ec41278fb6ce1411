"""Padding to shared sizes, and working in blocks or threads, change no result."""

import threading

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression

import bayesstack as bs
from bayesstack.compute import chunks, sizes
from bayesstack.importance.covariance import groups

TIMES = [1000, 2000]


def test_a_subgroup_or_a_column_fewer_compiles_nothing(gbsg, gbsg_result, compilations):
    X, y = gbsg
    compilations.clear()
    bs.vim(X[:400], y[:400], times=TIMES)
    bs.vim(X.drop(columns="grade"), y, times=TIMES)
    assert compilations == []


def test_generous_padding_changes_no_result(gbsg, gbsg_result, monkeypatch):
    monkeypatch.setattr(sizes, "_SMALL_ROWS", 0)
    monkeypatch.setattr(sizes, "_FEW_ROWS", ())
    table = bs.vim(*gbsg, times=TIMES).table
    pd.testing.assert_frame_equal(table, gbsg_result.table, atol=1e-9, rtol=0)


def test_groups_in_threads_get_the_same_tests(gbsg, gbsg_result, monkeypatch):
    monkeypatch.setattr(groups, "_threads", lambda _: 3)
    table = bs.vim(*gbsg, times=TIMES).table
    pd.testing.assert_frame_equal(table, gbsg_result.table, check_exact=True)


def test_a_subjects_curve_is_the_same_in_a_block_as_alone(gbsg):
    X, y = gbsg
    model = bs.GlobalStacking(bs.learners.Linear()).fit(X, y)
    many = pd.concat([X] * 4)
    assert 32 * len(model.times_) < chunks._CACHED_CELLS < len(X) * len(model.times_)
    together = model.predict_survival_function(many).to_numpy()
    for start in 0, 670, len(many) - 32:
        alone = model.predict_survival_function(many[start : start + 32])
        np.testing.assert_allclose(together[start : start + 32], alone, atol=1e-12)


def test_another_librarys_model_predicts_in_the_callers_thread_alone():
    threads = set()

    class Watched(LinearRegression):
        def predict(self, X):
            threads.add(threading.get_ident())
            return super().predict(X)

    X, y = bs.datasets.make_regression(300)
    bs.vim(X, y, measure="r_squared", oracle=Watched(), inference="paired")
    assert threads == {threading.get_ident()}
