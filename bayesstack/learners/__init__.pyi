from .base import Learner as Learner
from .bayesian import Bayesian as Bayesian
from .mlp import MLP as MLP
from .regressions import Additive as Additive
from .regressions import Interactions as Interactions
from .regressions import Linear as Linear
from .regressions import Mean as Mean
from .super_learner import SuperLearner as SuperLearner
