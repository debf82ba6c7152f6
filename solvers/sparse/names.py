"""The solvers by the names that sweep files and the command line use."""

from .dense_sbl import DenseSBL
from .diffuse_sbl import DiffuseSBL
from .hierarchical import HierarchicalSBL
from .l1 import L1
from .least_squares import LeastSquares
from .omp import OMP
from .sbl import SBL, PatternCoupledSBL
from .solver import Solver
from .turbo import TurboLMMSE
from .vbi import VBI

SOLVERS: dict[str, Solver] = {
    "omp": OMP(),
    "sbl": SBL(),
    "pattern-coupled-sbl": PatternCoupledSBL(),
    "hierarchical-sbl": HierarchicalSBL(),
    "dense-sbl": DenseSBL(),
    "diffuse-sbl": DiffuseSBL(),
    "vbi": VBI(),
    "turbo-lmmse": TurboLMMSE(),
    "l1": L1(),
    "least-squares": LeastSquares(),
}
