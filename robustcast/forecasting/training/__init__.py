"""The loop that forecasts each block and then learns it, and when it starts afresh."""
