"""The few sizes to which a small cohort's arrays are padded, so that cohorts share their programs.

A program is compiled for one set of shapes, and a small analysis spends nearly all of its first
call compiling. So small cohorts are padded generously: another cohort, a subgroup or a table with a
column fewer then usually compiles nothing. In a large cohort the work on padding would cost more
than that saves, and a traced one has no programs of its own. Those get ``arrays.bucket``'s sizes.
Padding changes no result beyond rounding.
"""

from bayesstack.compute.arrays import Array, bucket, is_traced

# A cohort of up to this many rows is small. Beyond it, a call runs for seconds anyway.
_SMALL_ROWS = 3072
# The smallest cohorts are padded to one of these numbers of rows, and others to at least the last.
_FEW_ROWS = 192, 384, 768
_LEAST_TRACED_ROWS = 32

FEWEST_FEATURES = 16
"""A small cohort is padded to at least this many encoded columns."""


def is_small(values: Array) -> bool:
    """Tell whether a cohort is padded generously, from its features as subject x column."""
    return len(values) <= _SMALL_ROWS and not is_traced(values)


def padded_rows(count: int, like: Array) -> int:
    """Round up a number of rows. ``like`` is any array that tells whether the cohort is traced."""
    if is_traced(like):
        return bucket(count, _LEAST_TRACED_ROWS)
    return next((size for size in _FEW_ROWS if size >= count), bucket(count))


def padded_features(values: Array) -> int:
    """Return how many encoded columns a cohort's programs take, from its features."""
    return bucket(values.shape[1], FEWEST_FEATURES) if is_small(values) else values.shape[1]
