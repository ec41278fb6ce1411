"""How array code is run: on which machine, compiled or not, and over which items and rows.

The kernels, learners and estimators are built on this package, which holds no statistics.

- ``arrays`` and ``control`` have operations, loops and branches for both NumPy and JAX.
- ``mapping`` runs a function over many items, such as fits, on the cores and devices at hand.
- ``chunks`` runs a function over a cohort's rows within bounded memory.
- ``programs`` caches compiled code, and ``runtime`` describes the machine.
"""
