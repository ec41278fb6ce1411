"""Reading and checking the arguments of an analysis, before the pipeline runs."""
