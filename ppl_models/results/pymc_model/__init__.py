"""Predictions, checks and log-likelihoods of a PyMC model that no factory describes, derived from its graph."""
