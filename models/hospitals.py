"""Linear effects, and a random effect for each hospital.

X needs a categorical column ``hospital``. Small hospitals are pulled towards the average. A
hospital that fitting never saw gets a fresh effect in each draw, so its bands are wider. In one
call, all such hospitals share that effect.
"""

import numpyro
from jax import Array
from numpyro import distributions

from bayesstack.bayes import Design, label_axes

COLUMN = "hospital"


def model(design: Design) -> Array:
    """The patient's own effect plus the hospital's."""
    patient, names = design.without(COLUMN), design.levels(COLUMN)
    slope = numpyro.sample("slope", distributions.Normal(0.0, 0.7).expand([len(patient.labels)]))
    among = distributions.Normal(0.0, numpyro.sample("spread", distributions.HalfNormal(0.7)))
    known = numpyro.sample("hospital", among.expand([len(names)]))
    new = numpyro.sample("new_hospital", among)
    label_axes("slope", feature=patient.labels)
    label_axes("hospital", hospital=names)
    hospital = design.indicators(COLUMN) @ known + design.unseen(COLUMN) * new
    return patient.features @ slope + hospital
