"""The pipeline's first stage: cross-fitted curves of the event and of censoring.

Start with ``source``, which reads the ``nuisance`` argument. ``nuisance`` holds the curves, whether
fitted or given, and ``by_fold`` fits any estimator but stacking. ``late_entry`` allows for left
truncation, and ``own_steps`` reads fitted curves at times that the user chose. ``posterior`` is
used after the pipeline, when a curve model is Bayesian.
"""
