"""Inference methods and their diagnostics, for any continuous PyMC model. They depend on no model family."""
