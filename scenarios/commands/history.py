"""An estimate with the record of its iterations, for the convergence panel of its picture."""

from fresnelops.operators.arrays import Array, energy
from fresnelops.solvers import Estimate, Measurement, Site, estimate
from fresnelops.solvers.channel.methods import Method

from ..metrics import nmse, residual


def estimate_with_history(
    measurement: Measurement, method: Method, truth: Array | None, prior: Site | None = None
) -> tuple[Estimate, dict[str, list[float]]]:
    """The history has each iteration's relative residual and, if `truth` is given, its NMSE. Both are linear."""
    residuals: list[tuple[float, float]] = []
    errors: list[float] = []

    def record(step: Estimate) -> None:
        left = residual(measurement, step)
        residuals.append((energy(left), energy(left - left.mean(axis=2, keepdims=True))))
        if truth is not None and truth.any():
            errors.append(nmse(step.channel, truth))

    result = estimate(measurement, method, prior=prior, callback=record)
    # Some methods report a direct path only in their final result. It is the residual's mean over the pilots.
    total, has_direct_path = energy(measurement.observations) or 1, result.direct_path is not None
    return result, {"Residual of y": [pair[has_direct_path] / total for pair in residuals], "NMSE": errors}
