"""Protocols shared by models, inference and results, with the prior and prediction types."""
