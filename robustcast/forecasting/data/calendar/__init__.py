"""Day types, holidays, events, and what they do to the target."""
