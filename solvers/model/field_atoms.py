"""The dictionary of a scattered field: a few rings of the polar grid, and taper functions on one wave per ring."""

from dataclasses import replace

import numpy as np

from fresnelops.operators import Dense, Diagonal, HStack, Operator, PolarDictionary, responses
from fresnelops.operators.arrays import Array, power
from fresnelops.operators.budget import DENSE_ENTRIES
from fresnelops.operators.waves import ANGLES, depth_tilts, phasors

from ..sparse.bumps import Bumps, bumps_on_grids
from ..sparse.diffuse_sbl import DiffuseSBL, DiffuseSolution
from ..sparse.problem import Solution
from .fit import Fit
from .observations import Observations
from .pilots import SINGLE
from .tapers import WIDE_FUNCTIONS, radial_basis

_TAPER_SHARE = 0.025  # the tapers' initial share of the residual's power
_FUNCTIONS_AN_ELEMENT, _FUNCTIONS = 0.36, (60, 220)  # per taper; finer functions would duplicate the grid


class FieldAtoms:
    """The atoms of a scattered field. The polar `grid` gives the first columns, and the tapers give the rest.

    `fields` maps the atoms' gains to the elements, and `seen` maps them to the pilots' modes. Each of the `waves`
    (count × 5) contributes a ring with its curvature, and taper functions. On a cascade over a curved surface, all
    atoms also have the depth tilt of the fit's first departure.
    """

    def __init__(self, fit: Fit, waves: Array, solver: DiffuseSBL) -> None:
        data, space = fit.data, fit.model.user_paths.space
        aperture = space.aperture
        rings = waves.copy()
        rings[:, ANGLES] = 0
        self.grid = PolarDictionary(aperture, rings=rings, oversampling=2, facing=space.point_sources, dtype=SINGLE)
        most = min(np.clip(_FUNCTIONS_AN_ELEMENT * data.elements, *_FUNCTIONS), DENSE_ENTRIES / 4 / data.elements)
        functions, sharing, variances = radial_basis(aperture, int(most))
        self._wide = len(radial_basis(aperture, min(int(most), WIDE_FUNCTIONS - 1))[0])
        tapers = functions * responses(aperture, waves, dtype=SINGLE)[:, None]
        on_grid: Operator = self.grid
        if aperture.curved and not space.point_sources:
            depths_m = depth_tilts(fit.model.departures.geometry[0]) * aperture.positions_m[2]
            onward = phasors(-depths_m, 1 / aperture.wavelength_m, SINGLE)
            on_grid, tapers = Diagonal(onward) @ on_grid, tapers * onward
        self.fields = HStack([on_grid, Dense(tapers.reshape(-1, data.elements).T)])

        self._sensing, self.seen = self.through(data, fit.model.direct)

        first, pooled = np.tile(variances, len(waves)) * _TAPER_SHARE / len(waves), sharing**2 / (sharing**2).sum(0)
        of_tapers = Bumps((np.eye(len(waves)), pooled), np.full(len(first), np.inf), first)
        self.bumps = bumps_on_grids(self.grid.grid_shape, len(waves)), of_tapers
        self._solver = replace(solver, grid=None, bumps=self.bumps)

    def through(self, data: Observations, direct: bool) -> tuple[Operator, Operator]:
        """The sensing operator of `data` with any `direct` path projected out, and its product with the atoms."""
        sensing: Operator = Dense(data.modes.matrices[SINGLE]) if data.modes.matrices else data.modes.sensing
        if direct:
            sensing = _Without(data.constant) @ sensing
        seen = sensing @ self.fields
        if isinstance(sensing, Diagonal):
            seen = seen.stored(DENSE_ENTRIES)
        elif seen.shape[0] * seen.shape[1] <= DENSE_ENTRIES:
            seen = Dense(self.fields.rmatmat(sensing.H.to_dense().astype(SINGLE)).conj().T)
        return sensing, seen

    def spectra(self, x: Array, prior: Array) -> Array:
        """Power spectra (fields × grid atoms), from gains `x` and variances `prior` (both fields × columns).

        Each spectrum sums to its field's mean power. The widest taper functions are the path's own shadowing, and are
        left out. The finer ones represent rays around the path, and their power is added to the first ring.
        """
        cells, angles, x = self.grid.shape[1], self.grid.angles, x.astype(SINGLE)
        x[:, cells : cells + self._wide] = 0
        spectra, rays = prior[:, :cells].copy(), self.fields.blocks[1].matmat(x[:, cells:].T)
        # The solver's penalty biases the variances low, so rescale them to the power of the estimate.
        spectra *= (power(self.grid.matmat(x[:, :cells].T)).mean(axis=0) / spectra.sum(axis=1))[:, None]
        spectra[:, :angles] += power(self.fields.blocks[0].rmatmat(rays)[:angles]).T / (angles * len(rays))
        return spectra * (power(self.fields.matmat(x.T)).mean(axis=0) / (spectra.sum(axis=1) + 1e-300))[:, None]

    def observed(self, rows: Array) -> Array:
        """Fields (count × N) through the sensing operator of `seen`."""
        return self._sensing.matmat(rows.T).T

    def solve(
        self, operator: Operator, y: Array, noise: float | None, start: Solution | None = None, iterations: int = 0
    ) -> DiffuseSolution:
        """Run the solver on `seen` or a Kronecker product with it, for `iterations` or by default to convergence."""
        solver = replace(self._solver, max_iterations=iterations or self._solver.max_iterations)
        solution = solver.solve(operator, y, noise_variance=noise, start=start)
        assert isinstance(solution, DiffuseSolution)
        return solution


class _Without(Operator):
    """The orthogonal projection onto the complement of a vector."""

    def __init__(self, vector: Array) -> None:
        self.unit = (vector / np.linalg.norm(vector))[:, None]
        super().__init__((len(vector), len(vector)), SINGLE)

    def _forward(self, x: Array) -> Array:
        return x - (self.unit @ (self.unit.conj().T @ x)).astype(x.dtype)

    def _backward(self, y: Array) -> Array:
        return self._forward(y)
