"""What is in a table, for a first draft of its settings."""
