"""Files of designed pilots, whose variables are those of a problem file."""

from collections.abc import Sequence

import numpy as np

from fresnelops.solvers import Estimate, Measurement
from fresnelops.solvers.channel.pilot_design import design_as_measured

from .writing import StrPath, write_variables


def save_next_pilots(
    path: StrPath,
    trials: Sequence[tuple[Measurement, Estimate]],
    count: int | None,
    phase_bits: int | None,
    batch_axis: int | None,
) -> None:
    """Design and write each trial's next pilots. Their count and resolution default to the measured pilots'."""
    first = trials[0][0]
    designs = [design_as_measured(*trial, count or first.pilots.shape[1], phase_bits) for trial in trials]
    pilots = designs[0] if batch_axis is None else np.stack(designs, -1 if batch_axis % (first.y.ndim + 1) else 0)
    bits = getattr(first, "phase_bits", None) if phase_bits is None else phase_bits
    write_variables(path, {first.pilots_name: pilots, "phase_bits": bits if bits and first.link == "ris" else None})
