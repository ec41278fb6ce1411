"""The ``BoostedTrees`` learner, whose public class is in ``estimator``.

``binning`` cuts the features into bins, and ``boosting`` fits the trees by calling ``core.trees``.
For the default fits of ``vim``, ``in_time`` lets the trees' effect change during follow-up.
"""
