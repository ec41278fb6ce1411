"""Upper limits on settings that count pieces of work, such as draws, trees or repeats.

Estimators, scores and importance functions read such settings with ``read_count`` before starting.
"""

from typing import Any

from bayesstack.data.values import whole_number
from bayesstack.errors import InputError

# Each limit is far beyond what a result could gain from, so a larger count is a mistake. A setting
# that is not listed has the usual limit.
_USUAL_MOST = 1_000_000
_MOST = {
    "chains": 1_000,
    "groups": 10_000,
    "hidden": 100_000,
    "max_steps": 10_000_000,
    "penalties": 10_000,
    "repeats": 10_000,
    "replicates": 10_000,
    "sets": 100_000,
    "steps": 10_000,
}


def read_count(value: Any, name: str, least: int = 1) -> int:
    """Return a setting as a whole number, or refuse one that would exhaust time or memory."""
    most = _MOST.get(name, _USUAL_MOST)
    if (count := whole_number(value, name, least)) > most:
        raise InputError(f"{name} is {count:,}, over the limit of {most:,}. Lower it.")
    return count
