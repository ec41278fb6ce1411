"""The one validation layer, which checks what users pass and turns it into plain arrays.

``vim``, the curve estimators, the learners and the scores call these modules before they fit or
score anything. Start with ``outcome`` for y, ``features`` for X, and ``values`` for weights, times
and settings. Files are read by ``bayesstack.io``, which uses the same checks.
"""
