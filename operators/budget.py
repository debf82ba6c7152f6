"""The limits on how much an operator may store, as counts of entries."""

from collections.abc import Iterator

CACHED_ENTRIES = 1 << 15
"""The preferred size (512 KiB) of one step of a product, so that its data stay in the processor's cache."""

STORED_ENTRIES = 1 << 16
"""Up to this size (1 MiB) a stored matrix and BLAS beat a transform, so `Operator.stored` stores it."""

TILE_ENTRIES = 1 << 20
"""The largest temporary (16 MiB) of a product that works through a matrix piece by piece."""

BATCH_ENTRIES = 1 << 22
"""The size (32 MiB in single precision) of a batch of vectors that is multiplied by a large pilot matrix at once.
Batching helps because reading that matrix takes as long as multiplying a dozen vectors."""

DENSE_ENTRIES = 1 << 23
"""The largest matrix (128 MiB) that an operator or an exact posterior builds by itself, beyond a few columns."""


def tiles(count: int, entries_each: int, budget: int = TILE_ENTRIES, *, start: int = 0) -> Iterator[slice]:
    """Split the items from `start` to `count` into slices of at most `budget` entries, and at least one item."""
    step = max(1, budget // max(1, entries_each))
    return (slice(first, min(first + step, count)) for first in range(start, count, step))
