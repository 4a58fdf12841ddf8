"""The robustcast command."""
