"""Kaplan-Meier's life table."""

import numpy as np
import pandas as pd
from scipy import special

from bayesstack.core.stacking.risk_table import RiskTable
from bayesstack.data.values import number_in


def life_table(counts: RiskTable, alpha: float) -> pd.DataFrame:
    """The curve, with Greenwood's standard error and limits on the log scale."""
    z = special.ndtri(1 - number_in(alpha, "alpha", 0, 1, "()") / 2)
    (events, censored), at_risk, survival = counts.exits, counts.at_risk[0], counts.curves[0]
    left = np.where(survival > 0, at_risk - events, np.inf)
    relative = np.sqrt(np.cumsum(events / (at_risk * left)))
    table = {
        "at_risk": at_risk,
        "events": events,
        "censored": censored,
        "survival": survival,
        "se": survival * relative,
        "ci_low": survival * np.exp(-z * relative),
        "ci_high": np.minimum(survival * np.exp(z * relative), 1),
    }
    return pd.DataFrame(table, index=pd.Index(counts.times, name="time"))
