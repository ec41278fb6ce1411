"""Variable importance: debiased and cross-fitted, or by permutation.

To follow a call, read ``vim`` for the public entry point and ``pipeline`` for the estimator.
"""
