"""A direct path from the user to the base station: a term that is constant over the pilots."""

from __future__ import annotations

import numpy as np

from fresnelops.operators.arrays import Array, energy

from .fit import Fit
from .link import Link


def has_constant(link: Link, values: Array) -> bool:
    """Whether `values` (… × P) hold more that is constant over the pilots than chance would put there."""
    if link.pilots < 4:
        return False
    constant = link.pilots * energy(values.mean(axis=-1))
    return constant * (link.pilots - 1) > 4 * (energy(values) - constant)


def direct_path_nats(link: Link) -> float:
    """What a constant must explain: over four standard deviations above what noise gives its F M free numbers."""
    unknowns = link.subcarriers * link.antennas
    return unknowns + 4 * np.sqrt(unknowns) + 4


def shows_direct_path(fit: Fit) -> bool:
    link = fit.link
    return link.pilots >= 4 and link.pilots * energy(fit.white_residual.mean(axis=-1)) > direct_path_nats(link)
