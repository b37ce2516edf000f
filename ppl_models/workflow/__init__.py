"""Workflows built on fits: evaluation, cross-validation, calibration, and comparison of methods and models."""
