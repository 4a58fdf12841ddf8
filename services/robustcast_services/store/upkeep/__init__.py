"""Migrations, backups and retention."""
