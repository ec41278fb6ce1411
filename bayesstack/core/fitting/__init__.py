"""Learners at work: batches of regressions on arrays, and the Super Learner that mixes them."""
