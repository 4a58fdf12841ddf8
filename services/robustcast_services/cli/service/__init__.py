"""The commands that work on a configured service."""
