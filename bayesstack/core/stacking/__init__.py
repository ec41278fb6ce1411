"""Survival curves from pooled binary regressions."""
