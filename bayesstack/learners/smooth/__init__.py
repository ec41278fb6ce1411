"""The regression behind Mean, Linear, Additive and Interactions: terms selected from a basis."""
