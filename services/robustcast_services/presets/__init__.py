"""Ready configurations for public data sets."""
