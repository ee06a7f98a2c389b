"""The hexapole paper's figures, drawn from tables of our own runs."""

from .comparing import compare_models

__all__ = ["compare_models"]
