"""Conditional risk, detectors, diagnosis and incident rules."""
