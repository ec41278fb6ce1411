"""Variable importance: debiased and cross-fitted, or by permutation."""
