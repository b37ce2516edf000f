"""One module per inference method. Each defines an `InferenceMethod`, which `inference.dispatch` registers."""
