"""Newtonised orthogonal matching pursuit in the near field."""

from .algorithm import Nomp

__all__ = ["Nomp"]
