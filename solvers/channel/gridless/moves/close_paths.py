"""Resolving paths that lie within a few beamwidths of each other on a line.

When such paths are added one at a time, they get wrong visibility regions, and further paths compensate for the error.
The fit still gives their sum accurately. A genetic search then decomposes that sum on the few dozen cells of a `Zoom`,
in the time of a few ordinary steps.
"""

from collections.abc import Iterator

import numpy as np

from fresnelops.operators.arrays import Array, energy
from fresnelops.operators.jit import kernel

from ....model import Fit
from ..search import Search
from .add_bs_path import twin_bs_paths
from .genetic import evolve
from .regions import with_regions
from .zoom import BLOCKS, CELLS, Zoom


def clusters(fit: Fit, search: Search) -> list[Array]:
    """Groups of user paths that are unresolved on some block of a line, each sorted strongest first."""
    if len(paths := fit.model.user_paths) < 2 or not search.plan.cells:
        return []
    labels, order = _join_alike(paths.responses).tolist(), (-paths.powers).argsort().tolist()
    shared = dict.fromkeys(labels[path] for path in order if labels.count(labels[path]) > 1)
    return [np.array([path for path in order if labels[path] == label]) for label in shared]


def replace_patches(fit: Fit, search: Search) -> Fit:
    """If the newest path appears to be a patch on stronger ones, look for a better fit without it."""
    before = search.previous.model
    one_more = len(fit.model) > len(before) and len(fit.model.user_paths) <= len(before.user_paths) + 1
    return search.first_better(
        _without_patch(fit, search) if one_more and search.failed_repairs <= search.tuning.repairs else (), fit
    )


def _without_patch(fit: Fit, search: Search) -> Iterator[Fit]:
    paths, before = fit.model.user_paths, search.previous.model.user_paths
    if len(paths) > len(before):
        patched = paths.powers[:-1] > search.tuning.patch_ratio * paths.powers[-1]
        for group in clusters(fit, search):
            if len(before) in group and (len(group) > 2 or paths.shape_nats[group].any()):
                if len(group) == 2 and len(fit.model.departures) == 1:  # each path's edges may be caused by the other
                    plain = with_regions(fit.model, np.isin(np.arange(len(paths)), group))
                    yield search.settle(search.descend(fit.with_model(plain)))
                counts = range(min(max(1, len(group) - 2), 3), min(len(group), 4))
                yield from _untangled(fit, search, group, counts, 6)
                search.failed_repairs += counts[-1] ** 2
    else:
        patched = twin_bs_paths(fit.model, search)[-1]
    if patched.any():  # a region in two parts fits almost as well one grating lobe away in angle and curvature
        lit = before.visibility
        for path in np.flatnonzero(patched & (lit[:, 0] + (lit[:, 1:] > lit[:, :-1]).sum(axis=1) > 1)):
            yield from _untangled(search.previous, search, np.array([path]), range(1, 2), 2)
            search.failed_repairs += 1


def untangle_clusters(fit: Fit, search: Search) -> Iterator[Fit]:
    """Fit each cluster again from scratch, unless it is just two paths with few edges and no misfit."""
    for group in clusters(fit, search)[:2]:
        quiet = fit.data.shows_noise and fit.residual.likeliest.excess < search.tuning.quiet
        edged = fit.model.user_paths.shape_nats[group].sum() > 2.1 * search.tuning.named_edge_nats
        if search.misfits(fit) or len(group) > 2 or (edged and not quiet):
            for trial in _untangled(fit, search, group, range(1, min(len(group), 3) + 1), 16):
                yield search.complete(search.prune(trial))


def _untangled(fit: Fit, search: Search, group: Array, counts: range, generations: int) -> Iterator[Fit]:
    """Fits in which `counts` new paths replace the group, for each count whose predicted score is better."""
    paths, (field, sensing_gain), cells = fit.model.user_paths, fit.matched_field, search.plan.cells
    assert cells
    search.effort += sum(count**2 for count in counts) * generations / 8
    zoom = Zoom(cells, paths[group[:1]], sensing_gain)
    beamwidths = abs(zoom.seen(paths)[0][:, 0]) / np.pi
    patches = (beamwidths < CELLS / 2.5) & (paths.powers < 0.05 * paths.powers[group[0]]) & (len(field) == 1)
    patches[group] = False
    group = np.append(group, np.flatnonzero(patches))
    left, root_weights = zoom.sums(field)
    target = zoom.sums(field + sensing_gain * paths.values[group].sum(axis=0))[0] / root_weights
    each, misfit = search.plan.score.user_path, energy(left / root_weights)
    to_beat = misfit + each * len(group) + paths.shape_nats[group].sum()
    others, known = paths[np.delete(np.arange(len(paths)), group)], zoom.seen(paths[group])
    for count in counts:
        # No fit leaves much less than the noise, which is one nat per cell.
        if count * each + min(misfit, CELLS) + cells.edge_nats > to_beat:
            return
        nats, offsets, gains, lit = evolve((target, root_weights), zoom, count, known, to_beat, generations, search.rng)
        # Summing over cells adds a slight error for a strong wave, which refinement on the elements removes.
        if nats + count * each < to_beat - 1 + 2e-4 * energy(target):
            yield search.settle(fit.with_model(fit.model.but(others + zoom.paths(offsets, gains, lit))))


@kernel
def _join_alike(responses: Array) -> Array:
    """Label the connected components of the waves, where two are connected if they correlate on any block."""
    paths, subcarriers, elements = responses.shape
    width, labels = elements // BLOCKS, np.arange(paths)
    for a in range(paths):
        for b in range(a):
            for block in range(BLOCKS):
                overlap = 0j
                for f in range(subcarriers):
                    first, second = responses[a, f, block * width :], responses[b, f, block * width :]
                    for n in range(width):
                        overlap += first[n] * np.conj(second[n])
                if abs(overlap) > 0.4 * subcarriers * width:
                    old, new = labels[a], labels[b]
                    for path in range(paths):
                        labels[path] = new if labels[path] == old else labels[path]
    return labels
