"""Effects, contrasts, curves and R²: averages of a model's expected outcome over its training rows."""
