"""The errors that robustcast raises on purpose."""


class RobustcastError(Exception):
    """A failure whose message is written for the user."""


class InputError(RobustcastError, ValueError):
    """Data or a setting cannot be used. The message gives the place and the remedy."""
