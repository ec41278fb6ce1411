"""Reading and checking the arguments of an analysis, before the pipeline runs.

``vim`` reads the data with ``study``, the groups with ``comparisons``, and the measures and times
with ``arguments``. The other modules serve particular designs, and checkpoints.
"""
