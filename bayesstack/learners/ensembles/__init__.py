"""Combining learners by their held-out predictions.

``super_learner`` gets those predictions from inner folds, and ``short_stacking`` from the folds of
a cross-fitting. Both find their mixing weights with ``weights``, and ``summary`` tabulates them.
"""
