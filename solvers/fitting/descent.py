"""Levenberg-Marquardt descent on any least-squares fit that can linearise itself."""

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
    """At most `steps` steps downhill, stopping once a step promises to lower the cost by under `least_gain`.

    A step that fails is tried again with more damping, which shortens it and turns it toward the gradient. Where a
    step kept its promise the next has little left to gain; below `least_sequel`, its Jacobian is saved.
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
