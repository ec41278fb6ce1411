"""What every learner is asked to do: fit a batch of regressions, and predict from them."""
