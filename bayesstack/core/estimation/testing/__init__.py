"""The covariance test of "the group does not change the risk", and corrections for many tests."""
