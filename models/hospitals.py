"""Linear effects, and a random effect for each hospital.

X needs a categorical column ``hospital``. Small hospitals are pulled towards the average.
"""

import numpyro
from jax import Array
from numpyro import distributions

from bayesstack.bayes import Design

COLUMN = "hospital"


def model(design: Design) -> Array:
    """The patient's own effect plus the hospital's."""
    hospital, patient = design.indicators(COLUMN), design.without(COLUMN)
    slope = numpyro.sample("slope", distributions.Normal(0.0, 0.7).expand([len(patient.labels)]))
    spread = numpyro.sample("spread", distributions.HalfNormal(0.7))
    unit = numpyro.sample("unit", distributions.Normal().expand([hospital.shape[1]]))
    return patient.features @ slope + hospital @ numpyro.deterministic("hospital", spread * unit)
