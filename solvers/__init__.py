"""Generic sparse solvers over any linear operator, and the channel estimators that are built from them."""

from .channel.assbl import Assbl
from .channel.baselines import LeastSquaresChannel, OnGrid
from .channel.configuration import Configuration, configure
from .channel.direct_path import removing_direct_path
from .channel.estimator import Estimator
from .channel.grid_sbl import GridSBL
from .channel.gridless import Gridless
from .channel.joint.site import Site
from .channel.jointly import JointEstimate, estimate_jointly
from .channel.lmmse import Lmmse
from .channel.measurement import ArrayMeasurement, Measurement, RisMeasurement
from .channel.methods import METHODS, estimate
from .channel.nomp import Nomp
from .channel.p_sigw import PSigw, PSomp
from .channel.pilot_design import design_pilots
from .channel.result import Estimate, Path, Spectrum
from .channel.ts_jbe import TsJbe, TwoStage
from .sparse.bumps import Bumps
from .sparse.dense_sbl import DenseSBL
from .sparse.diffuse_sbl import DiffuseSBL, DiffuseSolution
from .sparse.hierarchical import HierarchicalPrior, HierarchicalSBL
from .sparse.l1 import L1
from .sparse.least_squares import LeastSquares
from .sparse.names import SOLVERS
from .sparse.omp import OMP
from .sparse.priors import Belief, BernoulliGaussian, BinaryMarkov, Prior
from .sparse.problem import Problem, Solution
from .sparse.sbl import SBL, PatternCoupledSBL
from .sparse.solver import Solver
from .sparse.subspaces import EnergySubspace, NoiseSubspace
from .sparse.thorough import SparseSolver
from .sparse.turbo import TurboLMMSE
from .sparse.vbi import VBI, ThreeLayerPrior

__all__ = [
    "L1",
    "METHODS",
    "OMP",
    "SBL",
    "SOLVERS",
    "VBI",
    "ArrayMeasurement",
    "Assbl",
    "Belief",
    "BernoulliGaussian",
    "BinaryMarkov",
    "Bumps",
    "Configuration",
    "DenseSBL",
    "DiffuseSBL",
    "DiffuseSolution",
    "EnergySubspace",
    "Estimate",
    "Estimator",
    "GridSBL",
    "Gridless",
    "HierarchicalPrior",
    "HierarchicalSBL",
    "JointEstimate",
    "LeastSquares",
    "LeastSquaresChannel",
    "Lmmse",
    "Measurement",
    "NoiseSubspace",
    "Nomp",
    "OnGrid",
    "PSigw",
    "PSomp",
    "Path",
    "PatternCoupledSBL",
    "Prior",
    "Problem",
    "RisMeasurement",
    "Site",
    "Solution",
    "Solver",
    "SparseSolver",
    "Spectrum",
    "ThreeLayerPrior",
    "TsJbe",
    "TurboLMMSE",
    "TwoStage",
    "configure",
    "design_pilots",
    "estimate",
    "estimate_jointly",
    "removing_direct_path",
]
