"""Anchor regression on lags, seasons and covariates, as a candidate."""
