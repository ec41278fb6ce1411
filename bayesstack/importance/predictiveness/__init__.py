"""The pipeline's fourth stage: how well each feature set predicts, with its influence values.

A group's gain is the predictiveness of its *large* set, which has the group, less that of its
*small* set, which lacks it. Start with ``scoring``, which runs the stage. ``measures`` names the
measures, ``evaluation`` computes them, ``comparison`` takes the differences and their variances,
and ``allowance`` measures the learners' error. ``shares`` has the averages for Shapley importance,
``bootstrap`` resamples, and ``worth`` links each measure to the covariance test.
"""
