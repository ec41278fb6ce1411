"""The fitting behind global and local stacking, on arrays.

The estimators in ``survival.stacking`` call it, and so does the first stage of an importance
analysis. Start at ``stacker``. These terms are used throughout:

- A *stratum* is a way of leaving follow-up. There is one for each cause, and a last for censoring.
- A *knot* is a time at which a pooled regression has rows.
- A *fold* is a training set, given as a row of weights.
- ``offset`` is a regression's marginal log odds, which it would have with no features.
- ``deviations`` are what the learners predict: each subject's log-odds offset from that marginal.
- A *reading* holds what is needed to evaluate a fitted regression on a grid of times.
"""
