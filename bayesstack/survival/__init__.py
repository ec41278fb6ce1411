"""Curve estimators: Kaplan-Meier, stacking, Cox and neural models."""
