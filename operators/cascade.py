"""The linear models of the RIS cascade, stacked over pilots. E is `ris_phases`, elements × pilots."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .algebra import Operator, Product, as_operator
from .arrays import Array, as_indices
from .masked import MaskedDictionary, SubarrayDictionary
from .products import ColumnKhatriRao, Kronecker, RowKhatriRao


def _sensing(ris_phases: Any, dictionary: Operator) -> Operator:
    pilots = as_operator(ris_phases)
    if pilots.shape[0] != dictionary.shape[0]:
        raise ValueError(f"ris_phases must be {dictionary.shape[0]} elements × pilots, and has shape {pilots.shape}")
    return pilots.T


def _through_pilots(ris_phases: Any, dictionary: Operator) -> Product:
    return Product(_sensing(ris_phases, dictionary).stored(), dictionary)


class GainOperator(Kronecker):
    """D̃₁ = (Eᵀ (Q ⊙ Φ̄)) ⊗ F_M of (11) and (27), from vec(X) to vec(y) with y = F_M X (Q ⊙ Φ̄)ᵀ E.

    X is M × Q̄ and y is M × P. Small factors are stored; otherwise a product is M transforms and a product with E,
    O(M (Q̄ log N + N P)).
    """

    def __init__(self, ris_phases: Any, masked: Any, far_field: Any) -> None:
        product = _through_pilots(ris_phases, as_operator(masked))
        seen = product.stored()
        if seen is product and isinstance(masked, MaskedDictionary):
            seen = masked._seen_through(product.a)
        super().__init__(seen, as_operator(far_field).stored())


class UncompressedGainOperator(Kronecker):
    """(Eᵀ (W̄ ∗ F_N*)) ⊗ F_M of (8), from vec(bᵀ ⊗ A) to vec(y): the model before Proposition 1 compresses it.

    At the paper's size it is 1,024 × 524,288, or 8.6 GB if stored.
    """

    def __init__(self, ris_phases: Any, masked: Any, ris_far_field: Any, bs_far_field: Any) -> None:
        coupled = RowKhatriRao(masked, as_operator(ris_far_field).conj())
        super().__init__(_through_pilots(ris_phases, coupled), as_operator(bs_far_field).stored())


class VisibilityOperator(Operator):
    """D̃₂ of (14) and (23), from vec(Φ̄ₛ) to vec(y), for the gains vec(X). Φ̄ₛ is subarrays × Q̄.

    Column (k, q) is (Eᵀ (qth atom on subarray k)) ⊗ (F_M X)[:, q]. Only atoms with a gain contribute, so the cost
    follows their number S: it stores P × K S numbers, and its Gram matrix is a Hadamard product of two small ones.
    """

    def __init__(
        self, ris_phases: Any, dictionary: Any, far_field: Any, gains: ArrayLike, subarrays: int | tuple[int, int]
    ) -> None:
        dictionary, far_field, gains = as_operator(dictionary), as_operator(far_field), np.asarray(gains)
        pieces = SubarrayDictionary(dictionary, subarrays)
        atoms, bs_angles, count = dictionary.shape[1], far_field.shape[1], pieces.subarrays
        if gains.shape != (atoms * bs_angles,):
            raise ValueError(f"gains must be vec(X) with {bs_angles} · {atoms} entries, and has shape {gains.shape}")
        gains = gains.reshape(atoms, bs_angles)
        active = np.flatnonzero(gains.any(axis=1))
        self._indices = (active[:, None] * count + np.arange(count)).ravel()
        seen = pieces._seen_by(_sensing(ris_phases, pieces), active)
        dtype = np.result_type(seen.dtype, far_field.dtype, gains.dtype)
        at_bs = far_field.matmat(gains[active].T.astype(dtype))

        # A last column of zeros stands for every atom without a gain.
        factors, self._slot = [seen, at_bs.repeat(count, axis=1)], np.arange(atoms * count)
        if len(active) < atoms:
            factors, self._slot[:] = [np.pad(part, ((0, 0), (0, 1))) for part in factors], len(self._indices)
            self._slot[self._indices] = np.arange(len(self._indices))
        self._live = ColumnKhatriRao(*(part.astype(dtype, copy=False) for part in factors))
        super().__init__((self._live.shape[0], atoms * count), dtype)

    def _forward(self, x: Array) -> Array:
        if len(self._indices) < len(x):
            x = np.concatenate([x[self._indices], np.zeros((1, x.shape[1]), x.dtype)])
        return self._live._forward(x)

    def _backward(self, y: Array) -> Array:
        return self._live._backward(y)[self._slot]

    def columns(self, indices: ArrayLike) -> Array:
        return self._live.columns(self._slot[as_indices(indices)])

    def _column_factors(self, indices: Array) -> tuple[Array, Array] | None:
        return self._live._column_factors(self._slot[indices])

    def column_norms(self) -> Array:
        return self._live.column_norms()[self._slot]
