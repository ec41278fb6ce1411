"""What every learner is asked to do: fit a batch of regressions, and predict from them.

Stacking and the oracles describe their regressions as a ``problems.Problem`` and pass it to
``solver.solve``, which returns an ``Ensemble``. The axes have these names in every learner:

- A *fit* is one member of the batch, with its own subject weights, such as one training set.
- A *set* is a feature set, given as a mask of the encoded columns that it may use.
- A *knot* is a point of the time grid of a regression that is pooled over time.
- An *output* is one predicted quantity: a knot in a pooled regression, and otherwise one pair of a
  set and a target.
- A *candidate* is one of the models that a Super Learner mixes.
"""
