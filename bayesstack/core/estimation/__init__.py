"""The importance estimator: curves, debiased outcomes, oracles, estimates and tests."""
