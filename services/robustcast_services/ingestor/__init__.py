"""Pulls sources and appends their rows to the store."""
