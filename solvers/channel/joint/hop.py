"""With the hop known, a user's cascade reduces to a single-antenna problem with several times as many pilots."""

from dataclasses import fields
from functools import cached_property
from typing import Any

import numpy as np

from fresnelops.operators import ColumnKhatriRao, Operator
from fresnelops.operators.arrays import Array, energy
from fresnelops.operators.budget import TILE_ENTRIES

from ..measurement import ArrayMeasurement, Measurement, RisMeasurement

MOST_ROWS = 6  # each row costs as much to estimate as a user, and weaker rows add little
_FAINTEST = 1e-3  # rows with less than this fraction of the largest singular value are dropped


class Hop:
    """A hop and its low-rank factors: `cube[f]` (M × N) = `beams[f]` (M × K) @ `rows` (K × N) + `rest[f]`."""

    def __init__(self, cube: Array) -> None:
        self.cube, (subcarriers, antennas, elements) = cube, cube.shape
        _, values, right = np.linalg.svd(cube.reshape(-1, elements), full_matrices=False)
        count = min(antennas, MOST_ROWS, np.count_nonzero(values > _FAINTEST * values[0]))
        self.rows = values[:count, None] * right[:count] / np.sqrt(subcarriers)
        left, _, right = np.linalg.svd(cube @ self.rows.conj().T, full_matrices=False)
        self.beams = left @ right

    @cached_property
    def rest(self) -> Array | None:
        """The part of `cube` that `beams @ rows` leaves out, or None if it is negligible."""
        rest = self.cube - self.beams @ self.rows
        return rest if energy(rest) > _FAINTEST**2 * 10 * energy(self.cube) else None

    def along_beams(self, measurement: Measurement, field: Array | None) -> Array:
        """The observations projected on the beams (F × K × P), without the part due to `rest` * `field`."""
        y = measurement.observations
        y = y if field is None or self.rest is None else y - measurement.observe(self.rest * field)
        return self.beams.conj().mT @ y

    def user_problem(self, measurement: Measurement, field: Array | None) -> Measurement:
        """The measurement whose channel is the user's field. It has one pilot for each pair of a pilot and a row."""
        y = self.along_beams(measurement, field).mT.reshape(len(self.cube), -1)
        return one_row(measurement, y, ColumnKhatriRao(measurement.sensing, self.rows), noise_variance=None)


def one_row(like: Measurement, y: Array, sensing: Operator, **changes: Any) -> Measurement:
    """A single-antenna measurement `y[f] = sensing @ channel[f]`, with the aperture and link of `like`."""
    given = {each.name: getattr(like, each.name) for each in fields(Measurement)} | changes
    given["y"] = y.T if given["subcarrier_hz"] is not None else y[0]
    small = sensing.shape[0] * sensing.shape[1] <= 16 * TILE_ENTRIES
    pilots: Any = sensing.to_dense().astype(complex).T if small else sensing.T
    if like.link == "array":
        return ArrayMeasurement(combiner=pilots.conj(), **given)
    return RisMeasurement(ris_phases=pilots, phase_bits=0, **given | {"y": given["y"][None]})
