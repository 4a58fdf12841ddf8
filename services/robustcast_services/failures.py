"""Failures in one line, for a terminal, the ledger or an alert."""

from robustcast._utils.errors import RobustcastError

# Told by module, so that the command line need not import a driver to recognise its errors.
_DATABASE_MODULES = ("sqlalchemy", "sqlite3", "psycopg")


def is_from_store(error: BaseException) -> bool:
    return type(error).__module__.startswith(_DATABASE_MODULES)


def is_expected(error: BaseException) -> bool:
    """Whether the cause lies outside the program, so that a traceback would not help."""
    return isinstance(error, RobustcastError | OSError) or is_from_store(error)


def describe(error: BaseException) -> str:
    if is_from_store(error):
        cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
        return f"The store failed: {cause}"
    words = str(error) if is_expected(error) else f"{type(error).__name__}: {error}"
    # A message may quote a damaged file, and PostgreSQL's text cannot hold NUL.
    return words.replace("\0", " ")
