"""Diagnostics that decide the verdict of a fit."""
