"""The styles of all pictures, and how one is saved. No window is opened, and no Matplotlib setting stays changed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from .files.writing import FORMAT_VERSION, atomic

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7F7F7F")

_DEFAULT: dict[Any, Any] = {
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
    "savefig.bbox": "standard",  # the size that was given, whatever the user's matplotlibrc says
    "pdf.use14corefonts": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,  # users' labels stay text
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
}
_IEEE = _DEFAULT | {
    "font.family": ["STIXGeneral", "DejaVu Serif"],  # like Times, and part of Matplotlib
    "axes.titlesize": 9,
    "axes.linewidth": 0.6,
    "axes.spines.top": True,
    "axes.spines.right": True,
    "xtick.direction": "in",
    "ytick.direction": "in",
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "grid.color": "0.85",
    "grid.linewidth": 0.4,
    "legend.fontsize": 8,
    "legend.frameon": True,
    "legend.fancybox": False,
    "legend.framealpha": 1,
    "legend.edgecolor": "0.6",
    "legend.labelspacing": 0.25,
    "legend.columnspacing": 1,
    "legend.handlelength": 2.6,
    "legend.handletextpad": 0.5,
    "lines.linewidth": 1,
    "lines.markeredgewidth": 0.8,
    "patch.linewidth": 0.5,
    "savefig.dpi": 600,
}
STYLES = {"default": _DEFAULT, "ieee": _IEEE}


@contextmanager
def saved_figure(size_inches: tuple[float, float], *paths: Path, style: str = "default") -> Iterator[Figure]:
    """A figure to draw on, which is then written to each path in the format of its suffix."""
    with rc_context(STYLES[style]):
        figure = Figure(figsize=size_inches, layout="constrained")
        yield figure
        for path in paths:
            with atomic(path) as temporary:
                figure.savefig(temporary, metadata={"Creator": f"fresnelops, format version {FORMAT_VERSION}"})
