"""Site files, which store the fields of a `Site` as plain arrays."""

import numpy as np

from fresnelops.solvers import Site

from .reading import VariableFile
from .writing import StrPath, require_known_format, write_variables

_FIELDS = ("hop", "hop_expected_nmse", "is_cascade", "positions_m", "bs_positions_m", "frequencies_hz")


def save_site(path: StrPath, site: Site) -> None:
    """Write a site to a `.npz` or `.mat` file. As in a channel, the file's `hop` has the subcarriers last."""
    values = site.hop.transpose(1, 2, 0), site.expected_nmse, int(site.link == "ris")
    places = site.positions_m.T, site.bs_positions_m.T, site.frequencies_hz
    write_variables(path, dict(zip(_FIELDS, values + places, strict=True)))


def load_site(path: StrPath) -> Site:
    """Read a file that `save_site` wrote, for use in `estimate(measurement, prior=site)`."""
    file = VariableFile(path)
    if "hop" in file.names and (version := file.find("format_version")):  # other kinds of file have their own versions
        require_known_format(file.load(version).item(), file.path)
    if missing := [name for name in _FIELDS if name not in file.names]:
        raise ValueError(f"{file.path} is not a site: it has no {', '.join(missing)}; write one with save_site")
    hop, error, cascade, positions, bs_positions, frequencies = map(file.load, _FIELDS)
    try:
        return Site(
            hop=np.ascontiguousarray(np.atleast_3d(hop).transpose(2, 0, 1), complex),
            expected_nmse=float(error.item()),
            link="ris" if cascade.item() else "array",
            positions_m=positions.T,
            bs_positions_m=bs_positions.T,
            frequencies_hz=frequencies.ravel(),
        )
    except ValueError as cause:
        raise ValueError(f"{file.path} is not a valid site: {cause}") from None
