"""Levenberg-Marquardt on fits whose minimum is known."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from fresnelops.solvers.fitting.descent import levenberg_marquardt

TIMES = np.linspace(0, 1, 30)


@dataclass
class Decay:
    """a exp(−b t) against 2 exp(−3 t). It logs each Jacobian."""

    parameters: np.ndarray
    jacobians: list

    @property
    def residual(self):
        return 2 * np.exp(-3 * TIMES) - self.parameters[0] * np.exp(-self.parameters[1] * TIMES)

    @property
    def cost(self):
        return self.residual @ self.residual

    @property
    def normal_equations(self):
        self.jacobians.append(self.parameters)
        rows = np.exp(-self.parameters[1] * TIMES) * [np.ones(len(TIMES)), -self.parameters[0] * TIMES]
        return rows @ rows.T, rows @ self.residual

    def moved(self, step):
        return replace(self, parameters=self.parameters + step)


@pytest.mark.parametrize("start", [(1.0, 1.0), (1.0, 20.0), (-3.0, 0.0)])
def test_descent_reaches_the_minimum_from_afar(start):
    np.testing.assert_allclose(levenberg_marquardt(Decay(np.array(start), []), 100, 1e-20).parameters, [2, 3])


def test_a_step_that_kept_its_promise_saves_the_next_jacobian():
    near, far = (levenberg_marquardt(Decay(np.array([2.1, rate]), []), 9, 1e-3, least_sequel=0.01) for rate in (3, 9))
    assert len(near.jacobians) == 1 < len(far.jacobians)
    assert max(near.cost, far.cost) < 0.01
    assert len(levenberg_marquardt(Decay(np.array([2.1, 3]), []), 9, 1e-3).jacobians) == 2
