"""Utilities shared by all layers: arrays, threads, progress, errors, display and atomic writes."""
