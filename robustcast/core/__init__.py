"""The mathematics: arrays and moments in, results out."""
