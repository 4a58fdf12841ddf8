"""Sums of forecasts, over series and over calendar periods, and a planner's own numbers."""
