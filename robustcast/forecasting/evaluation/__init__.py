"""Backtests, and the scores and plots that sum them up."""
