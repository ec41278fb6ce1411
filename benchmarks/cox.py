"""Ten-fold CoxNetCV at 378 x 20,000, against the same eleven paths in scikit-survival."""

import time
import warnings

import numpy as np
from sksurv.linear_model import CoxnetSurvivalAnalysis

import bayesstack as bs


def expression(n, rng, p=20_000):
    """Genes in correlated blocks of 50, of which ten carry the risk."""
    X = 0.6 * np.repeat(rng.normal(size=(n, p // 50)), 50, axis=1) + 0.8 * rng.normal(size=(n, p))
    event = rng.exponential(np.exp(-0.4 * X[:, :1000:100].sum(1)))
    censored = rng.exponential(2, n)
    return X, bs.surv(np.minimum(event, censored), event <= censored)


def log_likelihood(log_risk, y):
    """Breslow's, for each column of log risks, on untied times."""
    order = np.argsort(-y["time"])
    return (log_risk[order] - np.logaddexp.accumulate(log_risk[order]))[y["event"][order]].sum(0)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="sksurv")
    rng = np.random.default_rng(0)
    (X, y), (new, new_y) = expression(378, rng), expression(1000, rng)
    folds = np.arange(378) % 10
    model = bs.CoxNetCV(folds=folds)
    start = time.perf_counter()
    model.fit(X, y)
    ours = time.perf_counter() - start

    penalties, theirs, scores, paths = model.path_.index.to_numpy(), 0.0, [], []
    for fold in range(-1, 10):
        rows = folds != fold
        scale = X[rows].std(0)
        standard = (X[rows] - X[rows].mean(0)) / scale
        start = time.perf_counter()
        peer = CoxnetSurvivalAnalysis(l1_ratio=1, alphas=penalties).fit(standard, y[rows])
        theirs += time.perf_counter() - start
        paths.append(peer.coef_ / scale[:, None])
        log_risk = X @ paths[-1]
        scores.append(log_likelihood(log_risk, y) - log_likelihood(log_risk[rows], y[rows]))
    reached = min(map(len, scores))
    best = np.sum([score[:reached] for score in scores[1:]], 0).argmax()
    for name, seconds, penalty, coefficients in [
        ("bayesstack", ours, model.penalty_, model.coef_.to_numpy()),
        ("scikit-survival", theirs, penalties[best], paths[0][:, best]),
    ]:
        score = bs.metrics.concordance(new_y, new @ coefficients, method="harrell")
        print(f"{name}: {seconds:.1f} s, penalty {penalty:.4f}, ", end="")
        print(f"{np.count_nonzero(coefficients)} genes, new concordance {score.estimate:.4f}")
    print(f"time ratio {ours / theirs:.2f}")
