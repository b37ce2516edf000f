"""`Fit` and its summaries, checks, LOO, sensitivity analysis and storage, with point estimates and k-means."""
