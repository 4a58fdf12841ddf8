"""What a model has learnt of its covariates, and how it would stand up to shifts."""
