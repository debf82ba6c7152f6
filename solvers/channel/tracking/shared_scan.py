"""A scan for a path that is present in several slots, with a different gain in each."""

from collections.abc import Iterator

import numpy as np

from fresnelops.operators.arrays import Array, power
from fresnelops.operators.budget import TILE_ENTRIES, tiles
from fresnelops.operators.waves import DELAY

from ...model import SINGLE, PathSet
from ..gridless.moves.add_user_path import scanned_path
from ..gridless.moves.regions import EDGES, PATTERNS
from ..gridless.scan import delay_lattice, delay_matches
from ..gridless.search import Search
from .shared_fit import SharedFit, net_gain_nats

_SCAN_THRESHOLD = 0.6  # as a fraction of a path's penalty; below one, since refinement raises the likelihood
_SHORTLIST = 256  # the number of strongest atoms for which partial visibility is tried


def shared_candidates(shared: SharedFit, search: Search) -> Iterator[PathSet]:
    """Yield the best partly visible path, on a linear aperture only, and then the best fully visible one.

    The scan adds the slots' correlation powers. It ignores beam squint, which the later descent accounts for.
    """
    space, grid = shared.model.user_paths.space, search.plan.scanner.grid
    fields = np.array(
        [field / np.sqrt(gain.sum() + 1e-300) for field, gain in (f.matched_field for f in shared.fits)], SINGLE
    )
    rows, energies = fields.reshape(-1, fields.shape[2]), np.zeros((len(grid.rings), grid.angles))
    for some in tiles(len(rows), grid.angles):
        for rings, matches in grid.matches(rows[some].T):
            energies[rings] += power(matches).sum(axis=2)
    atoms = np.argsort(-energies.ravel())[: int(np.clip(TILE_ENTRIES // rows.shape[1], 1, _SHORTLIST))]
    by_delay = power(delay_matches(space.band, fields @ grid.columns(atoms[:1])[:, 0].conj()))
    delay = int(by_delay.sum(axis=0).argmax())
    if net_gain_nats(by_delay[:, delay]) < _SCAN_THRESHOLD * search.plan.score.user_path:
        return
    geometries = np.zeros((len(atoms), DELAY + 1))
    geometries[:, :DELAY], geometries[:, DELAY] = (
        grid.wavefronts(atoms),
        delay_lattice(space.band.offsets_hz.tobytes())[0][delay],
    )
    if cells := search.plan.cells:
        along = np.exp(2j * np.pi * space.band.offsets_hz * geometries[0, DELAY]).astype(SINGLE) @ fields
        atom, pattern = _best_blocks(along, grid.columns(atoms), cells.block_of, cells.edge_nats)
        lit, nats = PATTERNS[[pattern]][:, cells.block_of], cells.edge_nats * EDGES[[pattern]]
        if not lit.all():
            yield scanned_path(space, geometries[atom]).but(visibility=np.ascontiguousarray(lit), shape_nats=nats)
    yield scanned_path(space, space.scanned(geometries[0], space.aperture))


def _best_blocks(fields: Array, atoms: Array, block_of: Array, edge_nats: float) -> tuple[int, int]:
    """The indices of the atom and of the pattern of visible blocks that best explain the fields (slots × N)."""
    blocks = block_of == np.arange(PATTERNS.shape[1])[:, None]
    matches = np.array([fields[:, block] @ atoms[block].conj() for block in blocks]).transpose(2, 0, 1)
    pairs = (PATTERNS[:, :, None] * PATTERNS[:, None]).reshape(len(PATTERNS), -1)
    nats = (matches @ matches.conj().mT).real.reshape(len(matches), -1) @ pairs.T / (PATTERNS @ blocks.mean(axis=1))
    return divmod(int((nats - edge_nats * EDGES).argmax()), len(PATTERNS))
