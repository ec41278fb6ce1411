"""The one validation layer: outcomes, features, weights, folds and files."""
