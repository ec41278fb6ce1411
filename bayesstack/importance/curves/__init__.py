"""The pipeline's first stage: cross-fitted curves of the event and of censoring.

Start with ``source``, which reads the ``nuisance`` argument and fits the models. ``nuisance`` holds
the curves, whether fitted or given. ``late_entry`` allows for left truncation, and ``own_steps``
reads fitted curves at times that the user chose. ``posterior`` is used after the pipeline, when a
curve model is Bayesian.
"""
