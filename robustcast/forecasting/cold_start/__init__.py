"""Forecasts for series with no target history, or with none that is recent."""
