"""NumPy and SciPy reference implementations, against which the inference methods are compared.

The modules are meant to be read. Each model's page in the manual has a table from notation to their functions.
"""
