"""Questions that a planner asks of a fitted model: what if, and why."""
