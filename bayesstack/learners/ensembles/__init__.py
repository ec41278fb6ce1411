"""Combining learners by their held-out predictions: the Super Learner, and short-stacking."""
