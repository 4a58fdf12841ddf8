"""Migrations, backups, thinning, retention and size."""
