"""Where the data stop saying anything about a curve, and what is given from there on.

A model's curves are first held at their last value. The curve estimators, and ``Nuisance`` in
``importance.curves``, then use ``Tail`` to put NaN where the curves are unknown and to say why.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesstack.compute.arrays import Array, namespace
from bayesstack.core.numbers import by_precision
from bayesstack.errors import InputError, choose, warn

# In double and in single precision, a curve that is no higher than this has reached 0.
_ZERO_DOUBLE = 1e-12
_ZERO_SINGLE = 1e-6


def is_flat(tail: Any, name: str = "tail") -> bool:
    """Return whether ``tail`` asks for curves to keep their last value. Refuse an unknown one."""
    return choose(name, tail, {None: False, "flat": True})


@dataclass(frozen=True)
class Tail:
    """The times at which a fit's curves are unknown. By default there are none.

    Attributes:
        last: The last follow-up. Only a curve that has reached 0 by then is known past it.
        gap: With late entry, a time at which everyone at risk left although others entered later.
            The product-limit curve is 0 from then on, but the later entrants show that it is not.
    """

    last: float = np.inf
    gap: float = np.inf

    def reaches(self, times: Any) -> bool:
        """Return whether some curve may be unknown at any of these times."""
        return bool(np.max(times) > self.last or np.max(times) >= self.gap)

    def applied(self, values: Array, survival: Array, times: np.ndarray) -> Array:
        """Put NaN where curves are unknown, in values that were held level past their end.

        ``survival`` is the chance of no exit at the same times, which shows whether a curve has
        reached 0.
        """
        above_zero = survival > by_precision(survival, _ZERO_DOUBLE, _ZERO_SINGLE)
        unknown = ((times > self.last) & above_zero) | (times >= self.gap)
        return namespace(values).where(unknown, np.nan, values)

    def _reason(self, flat: str, start: str) -> str:
        """Explain why the curves are unknown, and what the user can do about it."""
        if self.gap < np.inf:
            return (
                f"Everyone at risk at time {self.gap:.12g} left then, and others entered later, so "
                f"the curves are unknown from that time on. Give {start}{self.gap:.12g} for those "
                f"who outlive it, or {flat} to take it that nobody does."
            )
        return (
            f"The last follow-up is at {self.last:.12g}, and a curve that has not reached 0 is "
            f"unknown past it. Ask for an earlier time, or give {flat} to assume no more events."
        )

    def warn(self) -> None:
        """Warn that some values are NaN, and say why."""
        warn("Unknown values are NaN. " + self._reason('tail="flat"', "start="))

    def refusal(
        self, name: str, time: float, flat: str = 'tail="flat"', start: str = "start="
    ) -> InputError:
        """Return the error for an argument, ``name``, that needs a curve where it is unknown.

        ``flat`` and ``start`` are how the caller's interface spells the two remedies.
        """
        return InputError(f"{name} reaches {time:.12g}. {self._reason(flat, start)}")
