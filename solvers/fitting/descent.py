"""The Levenberg-Marquardt algorithm, for any least-squares problem that provides its normal equations."""

from typing import Protocol, Self, TypeVar

import numpy as np
from scipy.linalg.lapack import dposv

from fresnelops.operators.arrays import Array

_TINY = np.finfo(float).tiny


class LeastSquaresPoint(Protocol):
    """One setting of some real parameters, with its residual r."""

    @property
    def cost(self) -> float:
        """‖r‖², plus any quadratic prior."""

    @property
    def normal_equations(self) -> tuple[Array, Array]:
        """Re JᴴJ and Re Jᴴr for the model's Jacobian J, with the prior's share of each."""

    def moved(self, step: Array) -> Self:
        """The point with `step` added to the parameters."""


Point = TypeVar("Point", bound=LeastSquaresPoint)


def levenberg_marquardt(
    point: Point, steps: int, least_gain: float, damping: float = 1e-4, *, least_sequel: float = 0.0
) -> Point:
    """Take at most `steps` steps, and stop when the predicted decrease of the cost is at most `least_gain`.

    A step that does not lower the cost is retried with more damping, which shortens it and turns it toward the
    gradient. If a step achieves about its predicted decrease, the next will achieve little. The descent stops, without
    computing another Jacobian, if that next decrease is expected to be below `least_sequel`.
    """
    for _ in range(steps):
        curvature, gradient = point.normal_equations
        if not len(gradient):
            break
        diagonal = curvature.diagonal() + _TINY
        for _ in range(8):
            damped = curvature.copy()
            damped.reshape(-1)[:: len(gradient) + 1] += damping * diagonal
            _, step, failed = dposv(damped.T, gradient, overwrite_a=True)
            if not failed:
                if (promise := step @ gradient) <= least_gain:
                    return point
                trial = point.moved(step)
                if (gain := point.cost - trial.cost) > 0:
                    point, damping = trial, damping / 10
                    break
            damping = max(30 * damping, 1e-3)
        else:
            break
        if min(0.1 * gain, gain / 30 + abs(gain - promise)) < least_sequel:
            break
    return point
