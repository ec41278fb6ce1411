"""The learners: regressions of one outcome on the features.

Stacking uses a learner for its binary regressions, and ``vim`` uses one for its oracles. Any
scikit-learn classifier or regressor works wherever these do.

Each public class is a ``Learner``, which holds the settings and gives a ``Solver`` that does the
fitting. Read the ``batches`` package first: it defines what a solver is asked and what it returns.
"""

import lazy_loader

# The public names are in __init__.pyi. Each is imported when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
