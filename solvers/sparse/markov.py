"""Sum-product message passing along binary Markov chains."""

import numpy as np
from numpy.typing import ArrayLike

from fresnelops.operators.arrays import Array
from fresnelops.operators.jit import kernel


def chain_log_odds(ratios: Array, switch_on: ArrayLike, switch_off: ArrayLike, first: float | None = None) -> Array:
    """ln P(vₖ = 1 | data)/P(vₖ = 0 | data) for every node of every chain, in O(chains × length).

    `ratios` (chains × length) holds ln p(dataₖ | 1)/p(dataₖ | 0), of any size. `switch_on` is P(vₖ₊₁ = 1 | vₖ = 0)
    and `switch_off` is P(vₖ₊₁ = 0 | vₖ = 1): numbers, or one per link (length − 1). Where both are zero, the link ties
    its two nodes. `first` is P(v₀ = 1), by default the steady state of the mean switch probabilities.
    """
    ratios = np.ascontiguousarray(ratios, dtype=float)
    on, off = np.empty((2, ratios.shape[1] - 1))
    on[:], off[:] = switch_on, switch_off
    if first is None:
        turning_on, turning_off = np.sum(switch_on), np.sum(switch_off)
        if np.ndim(switch_on) != np.ndim(switch_off):
            turning_on, turning_off = on.sum(), off.sum()
        first = turning_on / (turning_on + turning_off) if turning_on + turning_off else 0.5
    log_odds = np.empty_like(ratios)
    _sum_product(ratios, on, off, float(first), log_odds)
    return log_odds


@kernel
def _through_link(
    log_odds: float, one_by_zero: float, one_by_one: float, zero_by_zero: float, zero_by_one: float
) -> float:
    if one_by_zero == 0 and zero_by_one == 0:
        return log_odds
    unlikely = np.exp(-min(abs(log_odds), 690.0))
    zero, one = (unlikely, 1.0) if log_odds > 0 else (1.0, unlikely)
    return np.log((one_by_zero * zero + one_by_one * one) / (zero_by_zero * zero + zero_by_one * one))


@kernel
def _sum_product(ratios: Array, on: Array, off: Array, first: float, out: Array) -> None:
    for chain in range(len(ratios)):
        ratio, belief = ratios[chain], out[chain]
        belief[0] = ratio[0] + np.log(first / (1 - first))
        for k in range(len(on)):
            belief[k + 1] = ratio[k + 1] + _through_link(belief[k], on[k], 1 - off[k], 1 - on[k], off[k])
        backward = 0.0
        for k in range(len(on) - 1, -1, -1):
            backward = _through_link(backward + ratio[k + 1], off[k], 1 - off[k], 1 - on[k], on[k])
            belief[k] += backward
