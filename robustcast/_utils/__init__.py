"""Plumbing that every layer shares: array types, errors, stored state and tasks."""
