"""The columns of the anchor regression's design matrix."""
