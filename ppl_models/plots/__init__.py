"""Figures and HTML pages, built from result data."""
