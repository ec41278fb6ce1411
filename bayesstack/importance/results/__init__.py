"""What follows the pipeline: labelled tables, diagnostics and the printout."""
