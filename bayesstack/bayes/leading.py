"""Choosing the leading columns, whose products a model is given as interactions.

``learners.bayesian`` chooses them for each regression, before sampling.
"""

import numpy as np

from bayesstack.bayes.design import Design
from bayesstack.bayes.products import MOST_LEADING


def leading_columns(
    design: Design, residual: np.ndarray, weight: np.ndarray, mask: np.ndarray
) -> np.ndarray:
    """Return the columns most associated with one regression's residuals, strongest first.

    A column's strength is its squared score statistic for a slope, plus half that for its best
    curve. Columns outside ``mask`` come last.
    """
    residual = weight * (residual - weight @ residual / max(weight.sum(), 1e-300))

    def squared_scores(columns: np.ndarray) -> np.ndarray:
        return (residual @ columns) ** 2 / np.maximum(weight @ columns**2, 1e-300)

    best_curve_score = np.zeros(len(design.labels))
    np.maximum.at(
        best_curve_score, np.array(design.curve_columns, int), squared_scores(design.curves)
    )
    strength = np.where(mask, squared_scores(design.features) + best_curve_score / 2, -1)
    return np.argsort(-strength, stable=True)[:MOST_LEADING]
