"""Where the data stop saying anything about a curve, and what is given from there on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesstack.compute.arrays import Array, namespace
from bayesstack.core.numbers import by_precision
from bayesstack.errors import InputError, choose, warn


def is_flat(tail: Any, name: str = "tail") -> bool:
    """Whether the setting asks for level curves. One that is not offered is refused."""
    return choose(name, tail, {None: False, "flat": True})


@dataclass(frozen=True)
class Tail:
    """The times at which a fit's curves are unknown. By default there are none.

    Attributes:
        last: The last follow-up. Only a curve that has reached 0 by then is known past it.
        gap: With late entry, a time at which everyone at risk left although others entered later.
            The product-limit curve is 0 from then on, which those others disprove.
    """

    last: float = np.inf
    gap: float = np.inf

    def reaches(self, times: Any) -> bool:
        """Whether some curve may be unknown at any of these times."""
        return bool(np.max(times) > self.last or np.max(times) >= self.gap)

    def applied(self, values: Array, survival: Array, times: np.ndarray) -> Array:
        """Curves that were held level, with NaN where they are unknown.

        ``survival`` is the chance of no exit at the same times, which shows whether they ended.
        """
        going_on = survival > by_precision(survival, 1e-12, 1e-6)
        unknown = ((times > self.last) & going_on) | (times >= self.gap)
        return namespace(values).where(unknown, np.nan, values)

    def _reason(self, flat: str, start: str) -> str:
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
        """Say why some values are NaN."""
        warn("Unknown values are NaN. " + self._reason('tail="flat"', "start="))

    def refusal(
        self, name: str, time: float, flat: str = 'tail="flat"', start: str = "start="
    ) -> InputError:
        """For an argument that needs a curve where it is unknown. The rest spell the ways out."""
        return InputError(f"{name} reaches {time:.12g}. {self._reason(flat, start)}")
