"""Dictionaries whose atoms are visible on only some subarrays."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .algebra import Dense, Operator, as_operator
from .aperture import subarray_labels, subarray_runs
from .arrays import Array, as_indices, like, power
from .budget import CACHED_ENTRIES, DENSE_ENTRIES, TILE_ENTRIES, tiles
from .contractions import contract, cut
from .dictionaries.grid import GridDictionary
from .elementary import ReplacedColumns
from .products import repeated_columns

_COLUMNS_PER_TRANSFORM = 32  # a product with this many stored columns costs about as much as one transform
_ALWAYS_AFFORDABLE = 16  # columns that may always be stored, since a channel to 16 antennas is as large


def _labels_for(dictionary: Operator, subarrays: int | tuple[int, int]) -> Array:
    """The subarray of each row of `dictionary`. Tiles (rows, columns) need a dictionary that knows its aperture."""
    aperture = getattr(dictionary, "aperture", None)
    if aperture is None and np.ndim(subarrays):
        raise ValueError(f"{dictionary!r} has no aperture to cut into {subarrays} tiles; give a count")
    return aperture.subarray_labels(subarrays) if aperture else subarray_labels(dictionary.shape[0], subarrays)


class SubarrayDictionary(Operator):
    """A dictionary with every atom split into G columns, one per subarray. Its shape is N × (atoms · G).

    Column q · G + g equals atom q on subarray g, and is zero elsewhere. The matrix is [diag(a₁) J, diag(a₂) J, …],
    where J (N × G) marks each element's subarray. On a `WaveDictionary` it is ASSBL's D(r), and on a `PolarDictionary`
    it is ASSBL's structured dictionary Φ.

    `subarrays` is G, or (rows, columns) of subarrays on a plane. A product costs G products with the dictionary.
    """

    def __init__(self, dictionary: Any, subarrays: int | tuple[int, int]) -> None:
        self.dictionary = as_operator(dictionary)
        self.labels = _labels_for(self.dictionary, subarrays)
        self.subarrays = int(self.labels[-1]) + 1
        elements, atoms = self.dictionary.shape
        super().__init__((elements, atoms * self.subarrays), self.dictionary.dtype)

    def _groups(self, batch: int) -> Iterator[slice]:
        """A few subarrays at a time."""
        # A transform is fastest on a block that fits in the cache; other dictionaries prefer wide blocks.
        entries = 4 * CACHED_ENTRIES if isinstance(self.dictionary, GridDictionary) else TILE_ENTRIES
        return tiles(self.subarrays, max(self.dictionary.shape) * batch, entries)

    def _synthesise(self, gains: Callable[[slice], Array], like_x: Array) -> Array:
        """The forward product. `gains(group)` returns the operand for those subarrays, atoms × subarrays × batch."""
        (elements, atoms), batch = self.dictionary.shape, like_x.shape[1]
        y = np.empty((elements, batch), like_x.dtype)
        for group in self._groups(batch):
            width = group.stop - group.start
            waves = self.dictionary._forward(gains(group).reshape(atoms, width * batch))
            lit = np.flatnonzero((self.labels >= group.start) & (self.labels < group.stop))
            y[lit] = waves.reshape(elements, width, batch)[lit, self.labels[lit] - group.start]
        return y

    def _analyse(self, y: Array) -> Iterator[tuple[slice, Array]]:
        """The adjoint product, atoms × subarrays × batch, for a few subarrays at a time."""
        (elements, atoms), batch, y = self.dictionary.shape, y.shape[1], np.ascontiguousarray(y)
        for group in self._groups(batch):
            width = group.stop - group.start
            pieces = np.zeros((elements, width, batch), y.dtype)
            cut(y, self.labels, group.start, pieces)
            matched = self.dictionary._backward(pieces.reshape(elements, width * batch))
            yield group, matched.reshape(atoms, width, batch)

    def _forward(self, x: Array) -> Array:
        gains = x.reshape(self.dictionary.shape[1], self.subarrays, x.shape[1])
        return self._synthesise(lambda group: gains[:, group], x)

    def _backward(self, y: Array) -> Array:
        x = np.empty((self.dictionary.shape[1], self.subarrays, y.shape[1]), y.dtype)
        for group, matched in self._analyse(y):
            x[:, group] = matched
        return x.reshape(self.shape[1], y.shape[1])

    def columns(self, indices: ArrayLike) -> Array:
        atom, subarray = np.divmod(as_indices(indices), self.subarrays)
        pieces = repeated_columns(self.dictionary, atom)
        pieces *= self.labels[:, None] == subarray
        return pieces

    def _seen_by(self, sensing: Operator, atoms: Array) -> Array:
        """`sensing` times all columns of these atoms. If subarrays are consecutive, an atom costs one product."""
        if (self.labels[1:] < self.labels[:-1]).any():
            return (sensing @ self).columns((atoms[:, None] * self.subarrays + np.arange(self.subarrays)).ravel())
        runs = subarray_runs(self.labels)
        seen = np.empty((sensing.shape[0], len(atoms), self.subarrays), np.promote_types(sensing.dtype, self.dtype))
        for tile in tiles(len(atoms), self.shape[0]):
            waves = self.dictionary.columns(atoms[tile]).astype(seen.dtype, copy=False)
            seen[:, tile] = sensing._partial_products(waves, runs)
        return seen.reshape(len(seen), len(atoms) * self.subarrays)

    def column_norms(self) -> Array:
        elements, atoms = self.dictionary.shape
        if self.dictionary.unit_modulus:
            return np.tile(np.sqrt(np.bincount(self.labels)), atoms)
        membership = (self.labels[:, None] == np.arange(self.subarrays)).astype(float)
        energies = np.empty((atoms, self.subarrays))
        for tile in tiles(atoms, elements):
            energies[tile] = power(self.dictionary.columns(np.arange(tile.start, tile.stop))).T @ membership
        return np.sqrt(energies.ravel())


class MaskedDictionary(Operator):
    """Q ⊙ Φ̄: a dictionary Q whose atom q is multiplied by `visibility[k, q]` on subarray k. Its shape is that of Q.

    `visibility` is real and usually 0 or 1. It is subarrays × atoms, or rows × columns × atoms for the subarrays of a
    plane. The subarrays need not be of equal size: see `subarray_labels`.

    If few atoms are masked, they are stored, and a product costs little more than one with Q. Otherwise it costs one
    product with Q per subarray.
    """

    def __init__(self, dictionary: Any, visibility: ArrayLike) -> None:
        self.dictionary, visibility = as_operator(dictionary), np.asarray(visibility)
        elements, atoms = self.dictionary.shape
        if visibility.ndim not in (2, 3) or visibility.shape[-1] != atoms or visibility.dtype.kind not in "biuf":
            raise ValueError(
                f"visibility must be real and subarrays × {atoms}, and is {visibility.dtype} {visibility.shape}"
            )
        subarrays: Any = visibility.shape[:2] if visibility.ndim == 3 else len(visibility)
        self._pieces = SubarrayDictionary(self.dictionary, subarrays)
        self.labels = self._pieces.labels
        self.visibility = visibility.reshape(self._pieces.subarrays, atoms).copy()
        super().__init__((elements, atoms), self.dictionary.dtype)

    @cached_property
    def _partial(self) -> Array:
        return np.flatnonzero((self.visibility != 1).any(axis=0))

    def _excepting(self, masked: Operator, unmasked: Operator) -> Operator | None:
        """`masked`, expressed as `unmasked` with the masked atoms stored; None if they are too many."""
        affordable = max(DENSE_ENTRIES // max(masked.shape[0], 1), _ALWAYS_AFFORDABLE)
        if len(self._partial) > min(_COLUMNS_PER_TRANSFORM * len(self.visibility), affordable):
            return None
        if not len(self._partial):
            return unmasked
        hidden = np.empty((masked.shape[0], len(self._partial)), masked.dtype)
        for tile in tiles(len(self._partial), self.shape[0]):
            hidden[:, tile] = masked.columns(self._partial[tile])
        return ReplacedColumns(unmasked, self._partial, Dense(hidden).stored())

    @cached_property
    def _with_exceptions(self) -> Operator | None:
        return self._excepting(self, self.dictionary)

    def _seen_through(self, sensing: Operator) -> Operator:
        """`sensing @ self`. The masked atoms are stored after multiplication by `sensing`, which makes them shorter."""
        product = sensing @ self
        return self._excepting(product, sensing @ self.dictionary) or product

    def _forward(self, x: Array) -> Array:
        if self._with_exceptions is not None:
            return self._with_exceptions._forward(x)
        return self._pieces._synthesise(lambda group: like(self.visibility[group].T, x)[:, :, None] * x[:, None], x)

    def _backward(self, y: Array) -> Array:
        if self._with_exceptions is not None:
            return self._with_exceptions._backward(y)
        x = np.zeros((self.shape[1], y.shape[1]), y.dtype)
        for group, matched in self._pieces._analyse(y):
            contract(np.ascontiguousarray(self.visibility[group].T, y.real.dtype), np.ascontiguousarray(matched), x)
        return x

    def columns(self, indices: ArrayLike) -> Array:
        atoms = self.dictionary.columns(indices)
        return atoms * like(self.visibility[:, as_indices(indices)], atoms)[self.labels]

    def column_norms(self) -> Array:
        if self.dictionary.unit_modulus:
            return np.sqrt(np.bincount(self.labels) @ np.square(self.visibility, dtype=float))
        norms = self.dictionary.column_norms().astype(float)
        for tile in tiles(len(self._partial), self.shape[0]):
            norms[self._partial[tile]] = np.sqrt(power(self.columns(self._partial[tile])).sum(axis=0))
        return norms
