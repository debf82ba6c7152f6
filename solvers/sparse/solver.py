"""The base class of the solvers, with input validation and the iteration loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import isfinite
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fresnelops.operators import Operator, as_operator
from fresnelops.operators.arrays import Array, inexact

from .problem import Problem, Solution


@dataclass(frozen=True, kw_only=True)
class Solver:
    """The base class of solvers for y = A x + noise. It holds immutable settings, and a subclass defines `steps`.

    Attributes:
        max_iterations: The solver stops after this many iterations, even if it has not converged.
        blocks: Groups of entries that are zero or nonzero together: the length of consecutive blocks, or a label for
            each column.
    """

    max_iterations: int = 200
    blocks: int | Array = 1

    def __post_init__(self) -> None:
        if self.max_iterations < 1:
            raise ValueError(f"max_iterations must be at least 1, and is {self.max_iterations}")

    def steps(self, problem: Problem) -> Iterator[Solution]:
        """Yield the solution after each iteration, with `x` as columns × right-hand sides. `y` is never all zero."""
        raise NotImplementedError(f"{type(self).__name__} must define steps")

    def knowing(self, **structure: Any) -> Self:
        """A copy with these settings, such as `blocks`. Settings that this solver does not have are ignored."""
        known = {name: value for name, value in structure.items() if name in self.__dataclass_fields__}
        return replace(self, **known) if known else self

    def solve(
        self,
        operator: Any,
        y: ArrayLike,
        *,
        noise_variance: float | None = None,
        callback: Callable[[Solution], object] | None = None,
        start: Solution | None = None,
    ) -> Solution:
        """Estimate x in y = A x + white noise.

        Args:
            operator: An array, a sparse matrix, or a SciPy, PyLops or fresnelops operator; real or complex.
            y: A vector, or rows × right-hand sides whose solutions have a common support.
            noise_variance: Per entry of y; learned if not given.
            callback: Called with the solution after each iteration.
            start: An earlier solution to continue from.
        """
        y = np.asarray(y)
        problem = self._problem(as_operator(operator), y, noise_variance, start)
        dtype = np.promote_types(inexact(y.dtype), np.complex64 if problem.share == 1 else np.float32)

        def for_user(step: Solution, iterations: int) -> Solution:
            x = (step.x[:, 0] if y.ndim == 1 else step.x).astype(dtype, copy=False)
            variance = step.variance.astype(x.real.dtype, copy=False)
            noise = float(step.noise_variance if noise_variance is None else noise_variance)
            plain = {"noise_variance": noise, "converged": bool(step.converged), "iterations": iterations}
            return replace(step, x=x, variance=variance, **plain)  # type: ignore[arg-type]

        if not problem.y_energy:
            return for_user(Solution(problem.zeros(), np.zeros(problem.operator.shape[1]), 0.0, True), 0)
        for iterations, step in enumerate(self.steps(problem), 1):
            if callback:
                callback(for_user(step, iterations))
            if step.converged or iterations == self.max_iterations:
                break
        return for_user(step, iterations)

    def _problem(self, operator: Operator, y: Array, noise_variance: float | None, start: Solution | None) -> Problem:
        rows, count = operator.shape
        if y.dtype.kind not in "biufc" or y.ndim not in (1, 2) or len(y) != rows or not y.size * count:
            raise ValueError(
                f"y must be numbers in {rows} rows, for an operator of shape {operator.shape} that is not empty, "
                f"and is {y.dtype} of shape {y.shape}"
            )
        if noise_variance is not None and not (isfinite(noise_variance) and noise_variance >= 0):
            raise ValueError(f"noise_variance must be finite and not negative, and is {noise_variance}")
        y = y.reshape(rows, -1).astype(complex if "c" in (y.dtype.kind, operator.dtype.kind) else float, copy=False)
        if start is not None:
            if len(start.x) != count or start.x.size != count * y.shape[1]:
                raise ValueError(f"start.x has shape {start.x.shape}, but the solution has shape {(count, y.shape[1])}")
            start = replace(start, x=start.x.reshape(count, -1).astype(y.dtype, copy=False))
        problem = Problem(operator, y, noise_variance, self._labels(count), start)
        if not isfinite(problem.y_energy):
            raise ValueError("y holds NaN or Inf, or values whose squares overflow; remove or rescale them")
        if not isfinite(problem.column_energies.sum()):
            raise ValueError("the operator holds NaN or Inf")
        return problem

    def _labels(self, count: int) -> Array | None:
        if isinstance(self.blocks, int | np.integer) and self.blocks >= 1:
            return None if self.blocks == 1 else np.arange(count) // self.blocks
        if np.shape(self.blocks) != (count,):
            raise ValueError(f"blocks must be a positive length or {count} labels, and is {self.blocks!r}")
        return np.unique(self.blocks, return_inverse=True)[1]
