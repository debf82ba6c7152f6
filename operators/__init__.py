"""Geometry, dictionaries and operator algebra. Every operator is a matrix-free SciPy `LinearOperator`."""

from .algebra import Dense, Operator, as_operator
from .aperture import Aperture, subarray_labels
from .arrays import unvec, vec
from .cascade import GainOperator, UncompressedGainOperator, VisibilityOperator
from .dictionaries import FarFieldDictionary, PolarDictionary, WaveDictionary
from .elementary import BlockDiagonal, Diagonal, RealForm, ReplacedColumns, SelectedColumns
from .masked import MaskedDictionary, SubarrayDictionary
from .pilots import PhaseCodes, SubsampledDft
from .posterior import Posterior
from .products import ColumnKhatriRao, Kronecker, KroneckerLift, RowKhatriRao
from .stacks import HStack
from .waves import chirps, point_sources, responses

__all__ = [
    "Aperture",
    "BlockDiagonal",
    "ColumnKhatriRao",
    "Dense",
    "Diagonal",
    "FarFieldDictionary",
    "GainOperator",
    "HStack",
    "Kronecker",
    "KroneckerLift",
    "MaskedDictionary",
    "Operator",
    "PhaseCodes",
    "PolarDictionary",
    "Posterior",
    "RealForm",
    "ReplacedColumns",
    "RowKhatriRao",
    "SelectedColumns",
    "SubarrayDictionary",
    "SubsampledDft",
    "UncompressedGainOperator",
    "VisibilityOperator",
    "WaveDictionary",
    "as_operator",
    "chirps",
    "point_sources",
    "responses",
    "subarray_labels",
    "unvec",
    "vec",
]
