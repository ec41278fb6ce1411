"""The pipeline's third stage: each feature set's held-out predictions.

A set's *oracle* is the best prediction that its features allow, which this stage estimates. Start
with ``regressions``, which fits a first regression on all features and a second on each set.
``projection`` is the default second regression, helped by ``smoothers`` and ``derived``. ``fitted``
holds the predictions.
"""
