"""Levenberg-Marquardt descent on any least-squares fit that can linearise itself."""

from typing import Protocol, Self, TypeVar

import numpy as np
from scipy.linalg.lapack import dposv

from fresnelops.operators.arrays import Array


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


def levenberg_marquardt(point: Point, steps: int, least_gain: float, damping: float = 1e-4) -> Point:
    """At most `steps` steps downhill, stopping once a step promises to lower the cost by under `least_gain`.

    A step that fails is tried again with more damping, which shortens it and turns it toward the gradient.
    """
    for _ in range(steps):
        curvature, gradient = point.normal_equations
        if not len(gradient):
            break
        diagonal = np.diag(curvature.diagonal() + np.finfo(float).tiny)
        for _ in range(8):
            _, step, failed = dposv(curvature + damping * diagonal, gradient)
            if not failed:
                if step @ gradient <= least_gain:
                    return point
                trial = point.moved(step)
                if trial.cost < point.cost:
                    point, damping = trial, damping / 10
                    break
            damping = max(30 * damping, 1e-3)
        else:
            break
    return point
