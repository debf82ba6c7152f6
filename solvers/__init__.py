"""Generic sparse solvers over any linear operator, and the channel estimators that are built from them."""

from .channel.assbl import Assbl, HierarchicalPrior
from .channel.baselines import LeastSquaresChannel, OnGrid
from .channel.estimator import Estimator
from .channel.gridless import Gridless
from .channel.measurement import ArrayMeasurement, Measurement, RisMeasurement
from .channel.methods import METHODS, estimate
from .channel.p_sigw import PSigw, PSomp
from .channel.result import Estimate, Path
from .channel.ts_jbe import TsJbe, TwoStage
from .sparse.l1 import L1
from .sparse.least_squares import LeastSquares
from .sparse.omp import OMP
from .sparse.priors import Belief, BernoulliGaussian, BinaryMarkov, Prior
from .sparse.problem import Problem, Solution
from .sparse.sbl import SBL, PatternCoupledSBL
from .sparse.solver import Solver
from .sparse.subspaces import EnergySubspace, NoiseSubspace
from .sparse.turbo import TurboLMMSE
from .sparse.vbi import VBI, ThreeLayerPrior

__all__ = [
    "L1",
    "METHODS",
    "OMP",
    "SBL",
    "VBI",
    "ArrayMeasurement",
    "Assbl",
    "Belief",
    "BernoulliGaussian",
    "BinaryMarkov",
    "EnergySubspace",
    "Estimate",
    "Estimator",
    "Gridless",
    "HierarchicalPrior",
    "LeastSquares",
    "LeastSquaresChannel",
    "Measurement",
    "NoiseSubspace",
    "OnGrid",
    "PSigw",
    "PSomp",
    "Path",
    "PatternCoupledSBL",
    "Prior",
    "Problem",
    "RisMeasurement",
    "Solution",
    "Solver",
    "ThreeLayerPrior",
    "TsJbe",
    "TurboLMMSE",
    "TwoStage",
    "estimate",
]
