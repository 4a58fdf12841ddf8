"""Covariates that come more often than the target, as monthly indicators do beside GDP."""
