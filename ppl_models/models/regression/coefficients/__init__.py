"""The priors and the parameterisation of a linear predictor."""
