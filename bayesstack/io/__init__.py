"""Files: reading cohorts, and saving and loading results, models and checkpoints.

Start with ``reading`` for ``read_cohort``, and with ``saving`` for ``save``, ``load`` and
``Checkpoint``. Users and the command line call these before and after an analysis.
"""
