"""The regression behind Mean, Linear, Additive and Interactions: terms selected from a basis.

``solver`` runs the steps in order. ``basis`` makes columns from the features, ``screening`` makes a
shortlist of terms, which are columns and their products, and ``priors`` gives each term its prior.
The core then selects among the terms and fits them.
"""
