"""Learns new blocks, stores model versions and publishes forecasts."""
