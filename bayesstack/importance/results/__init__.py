"""What follows the pipeline: labelled tables, diagnostics and the printout.

Start at ``assembly``, which ``vim`` calls to build the ``ImportanceResult`` of ``result``.
"""
