"""The models that compete. Each forecasts the same queries, and may abstain."""
