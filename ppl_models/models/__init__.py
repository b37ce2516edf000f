"""The model factories, with one module or package per family."""
