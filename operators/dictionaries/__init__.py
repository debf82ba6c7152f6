"""Dictionaries of steering vectors: far-field and polar grids by FFT, and arbitrary wavefronts computed directly."""

from .far_field import FarFieldDictionary
from .polar import PolarDictionary
from .spherical import WaveDictionary

__all__ = ["FarFieldDictionary", "PolarDictionary", "WaveDictionary"]
