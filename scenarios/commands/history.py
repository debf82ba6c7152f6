"""An estimate with the record of its iterations, for the convergence panel of its picture."""

from collections import defaultdict

from fresnelops.operators.arrays import Array, energy
from fresnelops.solvers import Estimate, Measurement, Site, estimate
from fresnelops.solvers.channel.methods import Method

from ..metrics import nmse, residual


def estimate_with_history(
    measurement: Measurement, method: Method, truth: Array | None, prior: Site | None = None
) -> tuple[Estimate, dict[str, list[float]]]:
    """The history has each iteration's relative residual and, if `truth` is given, its NMSE. Both are linear."""
    history: dict[str, list[float]] = defaultdict(list)

    def record(step: Estimate) -> None:
        left = residual(measurement, step)
        if step.direct_path is not None:  # under states that change over the band, a step's own is not yet in y's units
            left -= left.mean(axis=2, keepdims=True)
        history["Residual of y"].append(energy(left) / (energy(measurement.observations) or 1))
        if truth is not None and truth.any():
            history["NMSE"].append(nmse(step.channel, truth))

    return estimate(measurement, method, prior=prior, callback=record), history
