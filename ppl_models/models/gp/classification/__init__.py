"""Binary classification with a Gaussian process on the log odds."""

from ppl_models.models.gp.classification.factory import gp_classification

__all__ = ["gp_classification"]
