"""Gaussian process regression."""

from ppl_models.models.gp.factory import gp_regression

__all__ = ["gp_regression"]
