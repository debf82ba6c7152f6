"""A known hop turns a user's cascade into a problem with one antenna and several times the pilots."""

from dataclasses import fields
from functools import cached_property
from typing import Any

import numpy as np

from fresnelops.operators import ColumnKhatriRao, Operator
from fresnelops.operators.arrays import Array, energy
from fresnelops.operators.budget import TILE_ENTRIES

from ..measurement import ArrayMeasurement, Measurement, RisMeasurement

MOST_ROWS = 6  # each costs as much as a user, and weaker ones add little
_FAINTEST = 1e-3  # of the strongest row's amplitude


class Hop:
    """`cube[f]` (M × N) is `beams[f]` (M × K, orthonormal) times `rows` (K × N), plus what changes over the band."""

    def __init__(self, cube: Array) -> None:
        self.cube, (subcarriers, antennas, elements) = cube, cube.shape
        _, values, right = np.linalg.svd(cube.reshape(-1, elements), full_matrices=False)
        count = min(antennas, MOST_ROWS, np.count_nonzero(values > _FAINTEST * values[0]))
        self.rows = values[:count, None] * right[:count] / np.sqrt(subcarriers)
        left, _, right = np.linalg.svd(cube @ self.rows.conj().T, full_matrices=False)
        self.beams = left @ right

    @cached_property
    def rest(self) -> Array | None:
        """Of `cube`, unless it is negligible."""
        rest = self.cube - self.beams @ self.rows
        return rest if energy(rest) > _FAINTEST**2 * 10 * energy(self.cube) else None

    def along_beams(self, measurement: Measurement, field: Array | None) -> Array:
        """The observations (F × K × P), less what the `rest` adds for a user with this field (F × 1 × N)."""
        y = measurement.observations
        y = y if field is None or self.rest is None else y - measurement.observe(self.rest * field)
        return self.beams.conj().mT @ y

    def user_problem(self, measurement: Measurement, field: Array | None) -> Measurement:
        """The measurement whose channel is the user's field, with one pilot for each pair of a pilot and a row."""
        y = self.along_beams(measurement, field).mT.reshape(len(self.cube), -1)
        return one_row(measurement, y, ColumnKhatriRao(measurement.sensing, self.rows), noise_variance=None)


def one_row(like: Measurement, y: Array, sensing: Operator, **changes: Any) -> Measurement:
    """A measurement with one antenna on the same aperture and link: `y[f] = sensing @ channel[f]`."""
    given = {each.name: getattr(like, each.name) for each in fields(Measurement)} | changes
    given["y"] = y.T if given["subcarrier_hz"] is not None else y[0]
    small = sensing.shape[0] * sensing.shape[1] <= 16 * TILE_ENTRIES
    pilots: Any = sensing.to_dense().astype(complex).T if small else sensing.T
    if like.link == "array":
        return ArrayMeasurement(combiner=pilots.conj(), **given)
    return RisMeasurement(ris_phases=pilots, phase_bits=0, **given | {"y": given["y"][None]})
