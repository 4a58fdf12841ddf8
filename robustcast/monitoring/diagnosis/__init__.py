"""What changed: the likeliest cause of an alarm, and the sets of inputs that still hold."""
