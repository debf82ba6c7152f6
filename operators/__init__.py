"""Geometry, dictionaries and operator algebra. Every operator is a matrix-free SciPy `LinearOperator`."""

from .aperture import Aperture, subarray_labels
from .arrays import unvec, vec
from .base import Operator
from .cascade import GainOperator, UncompressedGainOperator, VisibilityOperator
from .dictionaries import FarFieldDictionary, PolarDictionary, WaveDictionary
from .elementary import BlockDiagonal, Diagonal, RealForm, ReplacedColumns, SelectedColumns
from .masked import MaskedDictionary, SubarrayDictionary
from .matrices import Dense, as_operator
from .pilots import PhaseCodes, SubsampledDft
from .posterior import Posterior
from .products import ColumnKhatriRao, Kronecker, KroneckerLift, RowKhatriRao
from .waves import chirps, point_sources, responses

__all__ = [
    "Aperture",
    "BlockDiagonal",
    "ColumnKhatriRao",
    "Dense",
    "Diagonal",
    "FarFieldDictionary",
    "GainOperator",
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
