"""Dictionaries of array responses: far-field and polar grids by FFT, and any wavefronts on the fly."""

from .far_field import FarFieldDictionary
from .polar import PolarDictionary
from .spherical import WaveDictionary

__all__ = ["FarFieldDictionary", "PolarDictionary", "WaveDictionary"]
