"""The pipeline's last stage: the covariance test of whether a group changes the risk at all.

The *kept* features are those of the small set, which lacks the group. A *direction* is a function
of the group's columns, less its regression on the kept features. If the group has no effect, every
direction is uncorrelated with the error of the prediction from the kept features. This is the
generalised covariance measure (Shah and Peters, Annals of Statistics 2020), and docs/methods.md has
the equations.

Start with ``groups``, which runs the tests. ``dictionary`` holds functions of single columns, and
``directions`` makes a group's directions from them. ``residualiser`` is the regression on the kept
features, which selects terms from ``candidates`` into a ``span``. ``scores`` computes the
statistics, and ``evidence`` turns them into p-values and lower limits.
"""
