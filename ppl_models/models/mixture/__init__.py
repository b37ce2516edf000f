"""Gaussian mixture models, with the component assignments marginalised out."""

from ppl_models.models.mixture.factory import gaussian_mixture

__all__ = ["gaussian_mixture"]
