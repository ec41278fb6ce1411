"""Bringing the records of earlier format versions up to date, as a file is read."""

from collections.abc import Callable
from typing import Any

type Fields = dict[str, Any]

# For each version, the fields that its records lack in the next.
_ADDED: dict[int, dict[str, Callable[[Fields], Fields]]] = {
    1: {
        # An indicator of missingness went with its feature's values.
        "comparisons": lambda fields: {"flags": fields["sets"]},
        # No predictions for training subjects were kept, so these oracles get no allowance.
        "oracle_fit": lambda fields: {"seen": fields["predictions"], "trained": 1.0},
        # Global stacking was not blended.
        "stacked_curves": lambda fields: {"hazards": None, "share": None},
    }
}


def migrated(name: str, fields: Fields, version: int) -> Fields:
    """A record's fields as today's format has them."""
    for older, records in _ADDED.items():
        if older >= version and name in records:
            fields = fields | records[name](fields)
    return fields
