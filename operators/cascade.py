"""The linear models of the RIS cascade, stacked over pilots.

E is `ris_phases` (N elements × P pilots), Q is the polar dictionary with Q̄ atoms, Φ̄ is their visibility mask, and F_M
is the far-field dictionary of the M BS antennas. Equation numbers are those of the TS-JBE paper.
"""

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
    """D̃₁ = (Eᵀ (Q ⊙ Φ̄)) ⊗ F_M, which maps a cascade's path gains to its received pilots; (11) and (27) of TS-JBE.

    It maps vec(X) to vec(y) with y = F_M X (Q ⊙ Φ̄)ᵀ E, where the gains X are M × Q̄ and y is M × P. Small factors are
    stored. Otherwise a product costs O(M (Q̄ log N + N P)).

    Args:
        ris_phases: E, N elements × P pilots, as an array or an operator.
        masked: The dictionary on the RIS, N × Q̄: a `MaskedDictionary`, or any other if every atom is fully visible.
        far_field: F_M, the dictionary of the M BS antennas.
    """

    def __init__(self, ris_phases: Any, masked: Any, far_field: Any) -> None:
        product = _through_pilots(ris_phases, as_operator(masked))
        seen = product.stored()
        if seen is product and isinstance(masked, MaskedDictionary):
            seen = masked._seen_through(product.a)
        super().__init__(seen, as_operator(far_field).stored())


class UncompressedGainOperator(Kronecker):
    """(Eᵀ (W̄ ∗ F_N*)) ⊗ F_M of TS-JBE's (8): the cascade's model with a separate dictionary for each hop.

    It maps vec(bᵀ ⊗ A) to vec(y), for the gains b of the user-RIS hop and A of the RIS-BS hop. W̄ is `masked`, F_N is
    `ris_far_field` and F_M is `bs_far_field`. Proposition 1 of the paper compresses it into `GainOperator`. At the
    paper's size it is 1,024 × 524,288, or 8.6 GB if stored.
    """

    def __init__(self, ris_phases: Any, masked: Any, ris_far_field: Any, bs_far_field: Any) -> None:
        coupled = RowKhatriRao(masked, as_operator(ris_far_field).conj())
        super().__init__(_through_pilots(ris_phases, coupled), as_operator(bs_far_field).stored())


class VisibilityOperator(Operator):
    """D̃₂, which maps a cascade's visibility mask to its received pilots at fixed gains; (14) and (23) of TS-JBE.

    It maps vec(Φ̄ₛ) to vec(y), where Φ̄ₛ is K subarrays × Q̄ atoms and y is M × P. Column (k, q) is (Eᵀ (atom q on
    subarray k)) ⊗ (F_M X)[:, q]. Only the S atoms with a nonzero gain contribute, so it stores P × K S numbers and a
    product costs O(M P K S). Its Gram matrix is the entrywise product of two small matrices.

    Args:
        ris_phases: E, N elements × P pilots.
        dictionary: Q, N × Q̄, without a mask.
        far_field: F_M, the dictionary of the M BS antennas.
        gains: vec(X), for X of BS angles × Q̄.
        subarrays: K, or (rows, columns) of subarrays on a plane.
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
