"""Tools for testing operators and identities of your own. They need the `testing` extra, which brings Hypothesis."""

from . import strategies
from .checks import assert_same_operator, check_operator

__all__ = ["assert_same_operator", "check_operator", "strategies"]
