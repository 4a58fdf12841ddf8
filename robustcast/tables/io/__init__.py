"""Bytes to raw tables, and frames to files."""
