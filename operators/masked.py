"""Dictionaries whose atoms light only some subarrays."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .aperture import subarray_labels
from .arrays import Array, power
from .base import Dense, Operator, as_operator
from .budget import DENSE_ENTRIES, tiles
from .elementary import like

_COLUMNS_PER_TRANSFORM = 32  # about as many stored columns as one more transform costs


def labels_for(dictionary: Operator, subarrays: int | tuple[int, int]) -> Array:
    """The subarray of each row of `dictionary`. Tiles (rows, columns) need a dictionary that knows its aperture."""
    aperture = getattr(dictionary, "aperture", None)
    if np.ndim(subarrays) and aperture is None:
        raise ValueError(f"{dictionary!r} has no aperture to cut into {subarrays} tiles; give a count")
    return subarray_labels(aperture.shape if aperture else dictionary.shape[0], subarrays)


class MaskedDictionary(Operator):
    """Q ⊙ Φ̄: atom q is weighted on subarray k by `visibility[k, q]`, which is usually 0 or 1.

    `visibility` is subarrays × atoms, or rows × columns × atoms for the tiles of a plane. Subarrays need not divide
    the array (see `subarray_labels`). While few atoms are partly hidden, a product is one with Q plus a stored
    correction on those; otherwise it is one product with Q per subarray.
    """

    def __init__(self, dictionary: Any, visibility: ArrayLike) -> None:
        self.dictionary, visibility = as_operator(dictionary), np.asarray(visibility)
        elements, atoms = self.dictionary.shape
        if visibility.ndim not in (2, 3) or visibility.shape[-1] != atoms or visibility.dtype.kind not in "biuf":
            raise ValueError(f"visibility must be real and subarrays × {atoms}, and has shape {visibility.shape}")
        subarrays: Any = visibility.shape[:2] if visibility.ndim == 3 else len(visibility)
        self.labels = labels_for(self.dictionary, subarrays)
        self.visibility = visibility.reshape(-1, atoms).copy()
        super().__init__((elements, atoms), self.dictionary.dtype)

        self._partial = np.flatnonzero((self.visibility != 1).any(axis=0))
        self._correction = None
        if len(self._partial) <= min(_COLUMNS_PER_TRANSFORM * len(self.visibility), DENSE_ENTRIES // elements):
            self._correction = Dense(self.columns(self._partial) - self.dictionary.columns(self._partial))

    def _forward(self, x: Array) -> Array:
        if self._correction is not None:
            y = self._correction._forward(x[self._partial])
            y += self.dictionary._forward(x)
            return y
        y = np.empty((self.shape[0], x.shape[1]), x.dtype)
        for subarray, weights in enumerate(self.visibility):
            lit = self.labels == subarray
            y[lit] = self.dictionary._forward(like(weights, x)[:, None] * x)[lit]
        return y

    def _backward(self, y: Array) -> Array:
        if self._correction is not None:
            x = self.dictionary._backward(y)
            x = x.copy() if np.may_share_memory(x, y) else x
            x[self._partial] += self._correction._backward(y)
            return x
        x = np.zeros((self.shape[1], y.shape[1]), y.dtype)
        for subarray, weights in enumerate(self.visibility):
            x += like(weights, y)[:, None] * self.dictionary._backward(y * (self.labels == subarray)[:, None])
        return x

    def columns(self, indices: ArrayLike) -> Array:
        atoms = self.dictionary.columns(indices)
        return atoms * like(self.visibility[:, np.asarray(indices, dtype=np.intp)], atoms)[self.labels]

    def column_norms(self) -> Array:
        norms = self.dictionary.column_norms().astype(float)
        for tile in tiles(len(self._partial), self.shape[0]):
            norms[self._partial[tile]] = np.sqrt(power(self.columns(self._partial[tile])).sum(axis=0))
        return norms
