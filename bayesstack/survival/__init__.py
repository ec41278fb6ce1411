"""Estimators of survival curves: Kaplan-Meier, stacking, Cox and neural models.

Users fit these directly, and an importance analysis can use them in its first stage, for the curves
of the event and of censoring. ``base`` has the interface that they share, ``stacked`` fits the two
kinds of stacking, and ``posterior`` has the methods of a Bayesian fit.
"""
