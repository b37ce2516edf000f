"""Generative classifiers: a class-conditional feature distribution multiplied by the class weight."""

from ppl_models.models.generative.factory import bayes_classifier, naive_bayes

__all__ = ["bayes_classifier", "naive_bayes"]
