"""The look of every picture, and how one is saved. No window or global setting of Matplotlib is touched."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from .files.writing import FORMAT_VERSION, atomic

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7F7F7F")

_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "0.9",
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 4.5,
    "savefig.dpi": 170,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,  # users' labels stay text
    "text.usetex": False,
}


@contextmanager
def saved_figure(size_inches: tuple[float, float], *paths: Path) -> Iterator[Figure]:
    """A figure to draw on, which is then written to each path in the format of its suffix."""
    with rc_context(_STYLE):
        figure = Figure(figsize=size_inches, layout="constrained")
        yield figure
        for path in paths:
            with atomic(path) as temporary:
                figure.savefig(temporary, metadata={"Creator": f"fresnelops, format version {FORMAT_VERSION}"})
