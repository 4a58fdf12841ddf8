"""Which values are ordinary, and what follows from those that are not."""
