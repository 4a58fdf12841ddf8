"""The HTTP API, the metrics and the dashboard."""
