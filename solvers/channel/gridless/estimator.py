"""`Gridless`: plan the search, find the best fit, average it with competing fits, and report the result."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fresnelops.operators.arrays import Array
from fresnelops.operators.threads import own_threads

from ...model import ChannelModel, Fit, Observations
from ...model.tapers import TAPER_SOLVER
from ...sparse.diffuse_sbl import DiffuseSBL
from ...sparse.solver import Solver
from ..estimator import Callback, Estimator
from ..measurement import Measurement
from ..progress import note
from ..result import Estimate
from .dead_elements import DeadElements
from .drift import DriftTrial
from .looks import scan_bytes
from .moves.elements import patches_element_errors, without_patches
from .moves.restarts import restarted
from .pilot_errors import amplified_noise
from .plan import Plan, bare_model, observations_of
from .posterior import ChannelPosterior, average
from .report import outline, report
from .search import Search
from .warm_up import compiling_together


@dataclass(frozen=True, kw_only=True)
class Gridless(Estimator):
    """Off-grid estimation of spherical-wave paths with visibility regions, and of diffuse scattering.

    The channel from element n to BS antenna m on subcarrier f is modelled as

        H[f, m, n] = g[n] · (Σₗ aₗ[f, m] · dₗ[f, n]) · (Σₖ uₖ[f, n] · vₖ[n]) + E[f, m, n]

    where uₖ is a user path with visibility vₖ, dₗ and aₗ are a BS path at the RIS and at the base station, g holds the
    element gains, and E is the diffuse channel. The number of paths, the noise variance and any direct path are
    selected by penalised likelihood. The result includes `expected_nmse` and `nmse_bound`.

    For F subcarriers, N elements and P pilots, each step costs O(user paths · BS paths · F N P) for the Jacobian and
    O(rings · F N log N) for path detection. If the data show scattering, its spectrum costs O(clusters · P³) for each
    of about ten iterations.

    Attributes:
        most_paths: The largest number of hard-edged paths, summed over both hops. Weaker paths can still be added
            while the tapers are fitted.
        effort: The nominal budget for restarts, as a number of small trial fits. With 0 the greedy fit is kept.
        solver: The `Solver` for the weights of the paths' smooth tapers. The default takes one step of MacKay's rule
            for each update of the tapers, and pools the variances of neighbouring weights.
        spectrum_solver: The solver for the spectrum of diffuse scattering. With None, the diffuse channel is white.
    """

    most_paths: int = 16
    effort: float = 120.0
    solver: Solver = TAPER_SOLVER
    spectrum_solver: DiffuseSBL | None = DiffuseSBL()  # noqa: RUF009

    def __post_init__(self) -> None:
        if self.most_paths < 2 or not self.effort >= 0:
            raise ValueError(
                "most_paths must be at least 2 (one path on each hop) and effort at least 0 (no restarts); "
                f"got most_paths={self.most_paths} and effort={self.effort}"
            )
        if not isinstance(self.spectrum_solver, DiffuseSBL | None):
            raise ValueError(
                f"spectrum_solver must be a DiffuseSBL or None, and is {type(self.spectrum_solver).__name__}"
            )

    def memory_bytes(self, measurement: Measurement) -> float:
        (subcarriers, antennas, pilots), elements = measurement.observations.shape, measurement.aperture.elements
        fits = 16.0 * subcarriers * (elements * (antennas + 100) + 16 * antennas * pilots)
        return fits + scan_bytes(measurement)

    def plan(self, measurement: Measurement, data: Observations) -> Plan:
        """The plan of the search for this measurement. A subclass can add or remove moves."""
        return Plan(measurement, data, self.most_paths, self.effort, self.solver, self.spectrum_solver)

    def __call__(self, measurement: Measurement, callback: Callback | None = None) -> Estimate:
        return self.with_model(measurement, callback)[0]

    @compiling_together()
    @own_threads()
    def with_model(self, measurement: Measurement, callback: Callback | None = None) -> tuple[Estimate, ChannelModel]:
        """The estimate, and the `ChannelModel` from which its paths are reported."""
        if not measurement.y.any():
            nothing = measurement.from_cube(np.zeros((1, 1, np.prod(measurement.channel_shape))))
            noise = measurement.noise_variance or 0.0
            empty = Estimate(
                channel=nothing, noise_variance=noise, expected_nmse=1.0, nmse_bound=1.0, diffuse_share=0.0
            )
            return empty, bare_model(measurement)
        steps = 0

        def on_step(fit: Fit) -> None:
            nonlocal steps
            steps += 1
            note(f"step {steps}, {len(fit.model.user_paths) * len(fit.model.departures)} paths")
            if callback:
                callback(outline(measurement, fit, fit.model.channel, converged=False, iterations=steps))

        dead = DeadElements(measurement)
        while True:
            posterior, phases, converged = self._posterior(dead.measurement, on_step)
            if not dead.restores(posterior, phases):
                break
        fields = {"converged": converged, "iterations": steps + 1, "pilot_phases": phases, **dead.fields(posterior)}
        result = report(measurement, dead.silenced(posterior), **fields)
        if callback:
            callback(result)
        return result, posterior.paths.model

    def strong_paths(self, measurement: Measurement) -> tuple[Fit, float]:
        """A fit of the hard-edged paths that element errors cannot account for, and its penalty in nats."""
        search = Search(self.plan(measurement, observations_of(measurement)))
        fit = search.complete(search.start)
        fit = fit if not search.plan.effort or patches_element_errors(fit, search) else restarted(fit, search)[0]
        fit = without_patches(fit, search) if len(fit.model.user_paths) else fit
        return fit, search.plan.score.description(fit)

    def _posterior(
        self, measurement: Measurement, on_step: Callable[[Fit], None]
    ) -> tuple[ChannelPosterior, Array | None, bool]:
        """The posterior, the phase of each pilot (None without drift), and whether the search converged."""
        fit, search, drift, finished = self._searched(measurement, on_step)
        if search.spectrum.awaits_restarts(search):
            search.spectrum.ends_search(fit, search)
        posterior = drift.counted_in(average(fit, search))
        if noise := amplified_noise(posterior, search):
            return self._posterior(replace(measurement, noise_variance=noise), on_step)
        # An exhausted restart budget matters only if the hard-edged fit was selected and still has a misfit.
        converged = finished or posterior.fit is not fit or not (len(fit.model.user_paths) and search.misfits(fit))
        return posterior, drift.pilot_phases, converged

    def _searched(
        self, measurement: Measurement, on_step: Callable[[Fit], None] = lambda _: None
    ) -> tuple[Fit, Search, DriftTrial, bool]:
        """The best fit with hard edges once any drift is removed, and whether the restarts finished."""
        drift = DriftTrial(measurement, observations_of(measurement))
        while True:
            grown, search = self._grown(drift, on_step)
            if drift.moves_by_even_pilots(grown, search, lambda part: self._searched(part)[0]):
                continue
            if drift.moves(grown, search):
                continue
            in_vain = search.spectrum.prevails or patches_element_errors(grown, search)
            fit, finished = (grown, True) if in_vain else restarted(grown, search)
            if fit is grown or not drift.moves(fit, search):
                return fit, search, drift, finished

    def _grown(self, drift: DriftTrial, on_step: Callable[[Fit], None]) -> tuple[Fit, Search]:
        """The greedy fit and its search, repeated on thorough observations if the residual appears diffuse."""
        first = Search(self.plan(measurement := drift.measurement, drift.data), on_step)
        start = first.settle(first.reweighed(first.start.with_model(drift.first_model))) if drift.first_model else None
        fit, spectrum = first.complete(start or first.start), first.spectrum
        if drift.model and len(drift.model.user_paths):  # also try the paths that were fitted with the drift
            fit = first.first_better([first.settle(first.reweighed(first.start.with_model(drift.model)), True)], fit)
        if fit.data.thorough or not (spectrum.prevails or first.looks_diffuse(fit)):
            return fit, first
        search = Search(self.plan(measurement, first.plan.thorough_data), on_step, spectrum)
        fit = search.reweighed(search.start.with_model(fit.model))
        return fit if spectrum.prevails else search.first_better([fit], search.complete(search.start)), search
